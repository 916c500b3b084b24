"""The two kinds of network that a study takes."""

from nlrelu_tf.models.user import UserNetwork
from nlrelu_tf.networks.catalogue import CatalogueNetwork

Network = CatalogueNetwork | UserNetwork
