"""Makes one GPU out of dcgm-exporter's series for its MIG instances."""

import re
from typing import NamedTuple

from gputop.model import Gpu
from gputop.sources.prometheus import dcgm_names as dcgm
from gputop.sources.prometheus.exporter import label, mig_figures, number
from gputop.sources.prometheus.frames import GpuSamples, LabelledSample

ID_LABEL, PROFILE_LABEL = "GPU_I_ID", "GPU_I_PROFILE"
_PROFILE = re.compile(r"(\d)g\.")  # as in 3g.40gb, or 1c.3g.40gb
# A card's compute slices, which no metric gives. These are from "Supported GPUs" in NVIDIA's MIG user guide.
_USUAL_SLICES = 7
_SLICES = {"A30": 4, "RTX PRO 6000": 4, "RTX PRO 5000": 2, "RTX PRO 4500": 2}


class InstanceFigures(NamedTuple):
    """What dcgm-exporter says of one MIG instance."""

    number: int
    profile: str | None
    figures: dict[str, float]

    @property
    def slices(self) -> int:
        """0 if its profile is unknown."""
        return int(match[1]) if (match := _PROFILE.search(self.profile or "")) else 0


def instances(card: GpuSamples, identity: tuple[LabelledSample, ...]) -> list[InstanceFigures]:
    profiles = {number(labels.get(ID_LABEL, "")): label(labels, PROFILE_LABEL) for labels, _ in identity}
    return [
        InstanceFigures(index, profiles.get(index), dcgm.in_old_names(figures))
        for index, figures in mig_figures(card, ID_LABEL).items()
    ]


def instance_uuid(gpu: Gpu, index: int) -> str:
    """The older form of an instance's UUID, the card's and a number, since dcgm-exporter gives none."""
    return f"MIG-{gpu.uuid or gpu.index}/{index}"


def whole_card(model: str | None, parts: list[InstanceFigures]) -> dict[str, float]:
    """The card's figures. Each instance has its own memory and activity, and repeats the rest."""
    rated = next((slices for name, slices in _SLICES.items() if name in (model or "").upper()), _USUAL_SLICES)
    card_slices = max(rated, sum(part.slices for part in parts))
    whole = {}
    for name in {name for part in parts for name in part.figures}:
        values = [part.figures[name] for part in parts if name in part.figures]
        if name == dcgm.USED:
            whole[name] = sum(values)
        elif name.endswith(("_ACTIVE", "_OCCUPANCY")):
            # An instance of unknown size or activity must not count as an idle one.
            if all(part.slices and 0 <= part.figures.get(name, -1) <= 1 for part in parts):
                whole[name] = sum(part.figures[name] * part.slices for part in parts) / card_slices
        elif "_FB_" not in name:  # the instances need not add up to the card's memory
            whole[name] = max(values)
    return whole


def busiest_percent(parts: list[InstanceFigures]) -> float:
    """The utilisation of the instance that works most."""
    shares = (part.figures.get(dcgm.ENGINE, 0) for part in parts)
    return 100 * max((share for share in shares if share <= 1), default=0)
