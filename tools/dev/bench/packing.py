"""Times `berth pack` on each CSV file of a folder, and checks what it writes.

    ./dev exec python tools/dev/bench/packing.py FOLDER

A file called NAME.CAPACITY.csv is packed into that many bytes, and any other as low as possible.
"""

import argparse
import bisect
import csv
import resource
import subprocess
import sys
import tempfile
from pathlib import Path


def measure(placed: Path) -> tuple[int, int, int]:
    """The count, the most bytes live at once and the height. Exits if two buffers collide."""
    events = []
    with placed.open(newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        begin, size = int(row["offset"]), int(row["size"])
        if size > 0:
            events.append((int(row["lower"]), True, (begin, begin + size)))
            events.append((int(row["upper"]), False, (begin, begin + size)))

    live: list[tuple[int, int]] = []
    load = peak = height = 0
    for time, is_birth, (begin, end) in sorted(events):
        place = bisect.bisect_left(live, (begin, end))
        if not is_birth:
            del live[place]
            load -= end - begin
            continue
        floor = live[place - 1][1] if place > 0 else 0
        if begin < floor or (place < len(live) and live[place][0] < end):
            sys.exit(f"error: at time {time}, bytes [{begin}, {end}) are not free")
        live.insert(place, (begin, end))
        load += end - begin
        peak, height = max(peak, load), max(height, end)
    return len(rows), peak, height


def pack(table: Path, placed: Path) -> float:
    """Returns the user CPU time that it took."""
    command = ["berth", "pack", str(table), "-o", str(placed)]
    capacity = table.stem.rpartition(".")[2]
    if "." in table.stem and capacity.isdigit():
        command += ["--capacity", capacity]
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    if subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode != 0:
        sys.exit(f"error: '{table}' was not packed")
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before


def main() -> None:
    parser = argparse.ArgumentParser(description="Times `berth pack` on a folder of CSV files.")
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    tables = sorted(folder.glob("*.csv"))
    if not tables:
        parser.error(f"'{folder}' holds no .csv file")

    print("| file | buffers | most live | height | CPU s |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        placed = Path(scratch, "placed.csv")
        for table in tables:
            seconds = pack(table, placed)
            count, peak, height = measure(placed)
            print(f"| `{table.stem}` | {count:,} | {peak:,} | {height:,} | {seconds:.2f} |")


if __name__ == "__main__":
    main()
