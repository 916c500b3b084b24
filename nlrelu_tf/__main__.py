"""`python -m nlrelu_tf` is the `nlrelu` command."""

from nlrelu_tf.cli.launcher import main

if __name__ == "__main__":
    main()
