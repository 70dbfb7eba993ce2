"""Answers the questions that programs ask of nvidia-smi. It sees no process, so every GPU is idle and empty."""

import getopt
import sys
from collections.abc import Sequence

from devtypes._runtime.base import card, environment

_Answer = tuple[object, str]
"""A value and its unit."""


def _facts(index: int, count: int, memory: int) -> dict[str, _Answer]:
    mebibytes = memory // 2**20
    return {
        "index": (index, ""),
        "count": (count, ""),
        **dict.fromkeys(("name", "gpu_name"), (card.NAME, "")),
        **dict.fromkeys(("uuid", "gpu_uuid"), (f"GPU-{card.identifier(index)}", "")),
        **dict.fromkeys(("pci.bus_id", "gpu_bus_id"), (f"00000000:{index:02X}:00.0", "")),
        "driver_version": ("580.0.0", ""),
        "compute_cap": (".".join(map(str, card.CAPABILITY)), ""),
        **dict.fromkeys(("memory.total", "memory.free"), (mebibytes, "MiB")),
        **dict.fromkeys(("memory.used", "memory.reserved"), (0, "MiB")),
        **dict.fromkeys(("utilization.gpu", "utilization.memory", "fan.speed"), (0, "%")),
        **dict.fromkeys(("temperature.gpu", "temperature.memory"), (0, "")),
        **dict.fromkeys(("power.draw", "power.limit"), ("0.00", "W")),
    }


def _table(fields: Sequence[str], rows: Sequence[dict[str, _Answer]], form: Sequence[str]) -> list[str]:
    lines = []
    if "noheader" not in form:
        units = {name: f" [{unit}]" for row in rows for name, (_, unit) in row.items() if unit}
        lines.append(", ".join(name + units.get(name, "") for name in fields))
    for row in rows:
        answers = (row.get(name, ("[N/A]", "")) for name in fields)
        lines.append(", ".join(f"{value} {unit * ('nounits' not in form)}".strip() for value, unit in answers))
    return lines


def answer(words: Sequence[str]) -> list[str]:
    known = ["list-gpus", "id=", "query-gpu=", "query-compute-apps=", "format="]
    pairs, others = getopt.gnu_getopt(list(words), "Li:", known)
    if others:
        raise getopt.GetoptError(f'"{others[0]}" not recognized')
    options, facts = dict(pairs), environment.inherited()
    count, form = facts.get("gpus", 0), options.get("--format", "").split(",")
    rows = [_facts(index, count, facts.get("memory") or card.MEMORY) for index in range(count)]
    if (chosen := options.get("-i", options.get("--id"))) is not None:
        rows = [row for row in rows if {str(row["index"][0]), row["uuid"][0]} & set(chosen.split(","))]
        if not rows:
            raise getopt.GetoptError("No devices were found")
    for query, about in (("--query-gpu", rows), ("--query-compute-apps", [])):
        if query in options:
            return _table([name.strip() for name in options[query].split(",")], about, form)
    return [f"GPU {row['index'][0]}: {card.NAME} (UUID: {row['uuid'][0]})" for row in rows]


if __name__ == "__main__":
    try:
        sys.stdout.writelines(f"{line}\n" for line in answer(sys.argv[1:]))
    except getopt.GetoptError as error:
        sys.exit(f"nvidia-smi, as simulated by devtypes: {error}; it takes -L, -i, --query-gpu and --format")
