"""The GPUs of this machine, as TensorFlow and NVIDIA's driver see them."""

import os
import subprocess
from dataclasses import dataclass

import tensorflow as tf


@dataclass(frozen=True)
class Card:
    """A GPU as the driver lists it, with its memory in bytes."""

    index: str
    uuid: str
    total: int
    free: int


def visible_gpus() -> list[str]:
    """Those that TensorFlow may use, as CUDA_VISIBLE_DEVICES names them."""
    numbers = [int(device.name.rpartition(":")[2]) for device in tf.config.get_visible_devices("GPU")]
    names = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [names.split(",")[number].strip() if names else str(number) for number in numbers]


def list_cards() -> list[Card]:
    """Asks the driver, which takes no memory on a card, and needs none of the libraries that TensorFlow does."""
    command = ["nvidia-smi", "--query-gpu=index,uuid,memory.total,memory.free", "--format=csv,noheader,nounits"]
    try:
        lines = subprocess.run(command, capture_output=True, text=True, check=True, timeout=20).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return []
    cards = []
    for row in (line.split(", ") for line in lines):
        if len(row) == 4:
            # A card that is split up, or shares the machine's memory, gives no numbers.
            total, free = (int(size) * 2**20 if size.isdigit() else 0 for size in row[2:])
            cards.append(Card(row[0], row[1], total, free))
    return cards


def gpu_memory(names: list[str]) -> dict[str, Card]:
    """Those of these GPUs whose memory the driver tells."""
    cards = [card for card in list_cards() if card.total] if names else []
    return {
        name: card
        for name in names
        for card in cards
        if name == card.index or (name.startswith("GPU-") and card.uuid.startswith(name))
    }


def spare_gpu_memory() -> bool:
    """Has this process take a GPU's memory only as it needs it. False if it has already taken all."""
    try:
        for gpu in tf.config.list_physical_devices("GPU"):
            if not tf.config.get_logical_device_configuration(gpu):
                tf.config.experimental.set_memory_growth(gpu, True)
    except RuntimeError:
        return os.environ.get("TF_FORCE_GPU_ALLOW_GROWTH") == "true"
    return True


def why_unusable() -> str | None:
    """What to do, if the machine has a GPU that TensorFlow can't use and the user hasn't hidden."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")
    if hidden or tf.config.list_physical_devices("GPU") or not list_cards():
        return None
    if os.name == "nt":
        return "This machine has an NVIDIA GPU, but on Windows TensorFlow can use it only inside WSL2."
    return (
        "This machine has an NVIDIA GPU, but TensorFlow can't use it, most likely for lack of the CUDA libraries. "
        'Install them with: pip install ".[gpu]"'
    )
