"""Redo an experiment and write its recording."""

import argparse
import os
import shutil
from contextlib import suppress
from pathlib import Path

from ffn_teach.experiments.support.recording import FOLDER
from ffn_teach.experiments.support.runner import NAMES, experiment, record
from ffn_teach.lab import pick_device
from ffn_teach.lab.trial.workers import MOST_WORKERS, usual_workers


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m ffn_teach.experiments", None, __doc__)
    parser.add_argument("name", choices=NAMES)
    parser.add_argument(
        "--large", action="store_true", help="a larger size, meant for a GPU"
    )
    parser.add_argument("--device", help="default: the GPU, if there is one")
    parser.add_argument(
        "--workers", type=int, help="runs at once (default: up to 4 on a CPU, else 1)"
    )
    parser.add_argument(
        "--keep-in", type=Path, help="a folder that keeps finished runs, for reuse"
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--out", type=Path, help="default: ./NAME.json, or ./NAME-large.json"
    )
    where.add_argument(
        "--replace", action="store_true", help="replace the package's own recording"
    )
    options = parser.parse_args(arguments)

    out = _destination(parser, options)
    kept = options.keep_in or out.with_name(f".{out.name}.runs")
    try:
        device = pick_device(options.device)
        workers = options.workers
        if workers is None:
            most = getattr(experiment(options.name), "MAX_WORKERS", MOST_WORKERS)
            workers = min(most, usual_workers(device))
        record(
            options.name,
            large=options.large,
            device=str(device),
            workers=workers,
            keep_in=kept,
        ).save(out)
    except (ValueError, ImportError) as error:
        parser.error(f"{error}{_how_to_go_on(kept)}")
    except OSError as error:
        parser.exit(1, f"{error}. {out} is unchanged.{_how_to_go_on(kept)}\n")
    except KeyboardInterrupt:
        parser.exit(130, f"Interrupted: {out} is unchanged.{_how_to_go_on(kept)}\n")
    if not options.keep_in:
        shutil.rmtree(kept)
    print(f"Wrote {out}")


def _destination(parser: argparse.ArgumentParser, options: argparse.Namespace) -> Path:
    """Any fault is found now, and not after a quarter of an hour of training."""
    out = Path(f"{options.name}{'-large' if options.large else ''}.json")
    if options.replace:
        if options.large:
            parser.error("--replace is for the usual size, which the chapters describe")
        out = FOLDER / out
    elif options.out:
        out = options.out.expanduser()
    elif Path.cwd().samefile(FOLDER):
        parser.error("this folder holds the package's own recordings: add --replace")
    writable = not out.is_dir() and os.access(out.parent, os.W_OK)
    if out.suffix.lower() != ".json" or not writable:
        parser.error(f"--out must be a .json file in a folder you can write, got {out}")
    return out


def _how_to_go_on(kept: Path) -> str:
    if not any(kept.glob("*.json")):
        with suppress(OSError):
            kept.rmdir()
        return ""
    return (
        f"\nThe finished runs are kept in {kept}. The same command goes on from them, "
        f"and so does one with another --out and --keep-in {kept}"
    )


if __name__ == "__main__":
    main()
