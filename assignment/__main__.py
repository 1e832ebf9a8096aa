"""Set the assignment, or grade it. Grading runs the students' code, as you."""

import argparse
import csv
import sys
from pathlib import Path

from assignment.grading import grade
from assignment.reports import printable, report, save
from assignment.submissions import submissions
from assignment.versions import SOURCE, Versions, parts, rubric
from assignment.written import gather

FORMULA_STARTS = ("=", "+", "-", "@")


def make(folder: Path) -> None:
    versions = Versions.make()
    for name, content in {
        f"student/{SOURCE.name}": versions.student,
        f"teacher/{SOURCE.name}": versions.teacher,
        "teacher/rubric.md": rubric().encode(),
        "teacher/autograder.zip": versions.autograder,
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
        print(f"Wrote {folder / name}")


def as_text(name: str) -> str:
    """A spreadsheet would run ``=1+1``. The ending keeps ``007.ipynb`` from being 7."""
    return "'" * name.lstrip().startswith(FORMULA_STARTS) + name


def grade_all(folder: Path, table: Path, seconds: float) -> None:
    if not (files := submissions(folder := folder.resolve())):
        raise FileNotFoundError(f"there are no files in {folder}, or no such folder")
    if table.suffix.lower() != ".csv":
        raise ValueError(f"--out must end in .csv, got {table}")
    if not seconds > 0:
        raise ValueError(f"--seconds must be above 0, got {seconds}")
    messages = table.with_suffix(".txt")
    reports = table.with_name(f"{table.stem}-reports")
    answers = table.with_name(f"{table.stem}-written")
    for old in filter(Path.exists, [table, messages, reports, answers]):
        raise FileExistsError(f"{old} may hold your marks: move it, or give --out")
    tests = Versions.make().tests()
    coded = [part for part in parts() if not part.written]
    written = [part for part in parts() if part.written]
    possible = sum(part.points for part in coded)
    failed = 0
    # Without the byte-order mark, Excel misreads any name beyond ASCII.
    with (
        table.open("x", 1, "utf-8-sig", "backslashreplace", newline="") as sheet,
        messages.open("x", 1, "utf-8", "backslashreplace") as log,
    ):
        rows = csv.writer(sheet, quoting=csv.QUOTE_NONNUMERIC)
        titles = [[f"{p.name} ({p.points})" for p in each] for each in [coded, written]]
        rows.writerow(["file", *titles[0], f"code ({possible})", *titles[1], "notes"])
        named = {file.relative_to(folder).as_posix(): file for file in files}
        gather(named, answers)  # first, so that marking by hand need not wait
        for name, file in named.items():
            try:
                result = grade(file, tests, seconds)
            except Exception as error:  # our fault, so no mark, and the rest go on
                failed += 1
                marks: list[float | str] = [""] * (len(coded) + 1)
                notes = f"The grader failed: {type(error).__name__}: {error}"
                line = text = f"{name}: no mark. {notes}"
            else:
                try:
                    save(reports, name, report(name, result))
                except OSError as error:
                    result.notes.append(f"No report was written: {error.strerror}.")
                scores = [result.scores[part.name] for part in coded]
                marks, notes = [*scores, sum(scores)], " ".join(result.notes)
                line = f"{name}: {sum(scores):g} of {possible}. {notes}".rstrip()
                text = report(name, result, for_teacher=True)
            rows.writerow(
                [as_text(name), *marks, *[""] * len(written), printable(notes)]
            )
            print("=" * 72, text, sep="\n", file=log)
            print(printable(line))
    print(f"Wrote {table}, the tests' messages in {messages}, and reports in {reports}")
    print(f"The written answers are gathered by question in {answers}")
    if failed:
        raise RuntimeError(
            f"{failed} of {len(files)} rows have no mark: see their notes"
        )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m assignment", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    making = commands.add_parser("make", help="write the notebooks and the rubric")
    making.add_argument("--out", type=Path, default="dist/assignment", help="a folder")
    grading = commands.add_parser("grade", help="grade a folder of notebooks")
    grading.add_argument("folder", type=Path, help="searched at any depth")
    grading.add_argument("--out", type=Path, default="grades.csv", help="a new file")
    grading.add_argument(
        "--seconds",
        type=float,
        default=60,
        help="the limit for a statement or a check (60)",
    )
    given = parser.parse_args(arguments)
    try:
        if given.command == "make":
            make(given.out)
        else:
            grade_all(given.folder, given.out, given.seconds)
    except (OSError, ValueError, RuntimeError) as error:
        parser.error(str(error))
    except KeyboardInterrupt:
        parser.exit(130, f"Stopped. What was finished is in {given.out}\n")


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    main()
