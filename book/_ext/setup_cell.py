# @title Set-up: it installs only what is missing, and upgrades nothing
PACKAGE = ""  # in a notebook from a published book, where pip finds ffn_teach
EXTRAS = ["ipywidgets", "matplotlib", "plotly"]


def set_up() -> None:
    import re, shutil, subprocess, sys, tempfile, zipfile  # noqa: E401, I001
    from importlib import import_module, invalidate_caches, metadata, util
    from pathlib import Path

    def our_wheel() -> str | None:
        """Copy the newest download to the name that pip needs: browsers rename files."""
        files = filter(zipfile.is_zipfile, Path().glob("*.whl*"))
        for file in sorted(files, key=lambda file: -file.stat().st_mtime):
            names = " ".join(zipfile.ZipFile(file).namelist())
            found = re.search(r"(ffn_teach-[\w.+]+)\.dist-info/", names)
            if found:
                return shutil.copy(file, f"{folder}/{found[1]}-py3-none-any.whl")
        return None

    on_pypi = {"sklearn": "scikit-learn", "otter": "otter-grader"}
    missing = [on_pypi.get(name, name) for name in EXTRAS if not util.find_spec(name)]
    if util.find_spec("ffn_teach") and not missing:
        return
    folder = tempfile.mkdtemp()
    ask, advice = "Download ffn_teach-*.whl from the book's front page", ""
    if not util.find_spec("ffn_teach"):
        if not (PACKAGE or our_wheel()) and "google.colab" in sys.modules:
            print(f"{ask}, and upload it here.")
            import_module("google.colab.files").upload()
        source = our_wheel() or PACKAGE
        by_hand = f"{ask}, put it in {Path.cwd()} and run this again."
        if not source:
            raise RuntimeError(by_hand)
        if source == PACKAGE:
            advice = f"Is {PACKAGE} out of reach? {by_hand}\n"
        missing.append(source)

    # Hold every package at the version that Python would import now.
    present = reversed(list(metadata.distributions()))
    pins = {re.sub(r"[-_.]+", "-", str(d.name)).lower(): d.version for d in present}
    pins.pop("setuptools", None)  # torch needs a newer one than Python 3.11 comes with
    valid = re.compile(r"[\d.]+((a|b|rc|post|dev)\d+)?(\+[\w.]+)?").fullmatch
    held = Path(folder, "held.txt")
    held.write_text("".join(f"{n}=={v}\n" for n, v in pins.items() if valid(str(v))))
    install = [sys.executable, "-m", "pip", "install", *missing]
    if not util.find_spec("pip"):  # uv makes environments without it
        install = ["uv", "pip", "install", "--python", sys.executable, *missing]
    try:
        subprocess.run([*install, "-qc", held], capture_output=True, check=True)
    except (FileNotFoundError, subprocess.CalledProcessError) as error:
        said = getattr(error, "stderr", b"There is no pip, and uv is not on the path.")
        raise RuntimeError(
            f"{said.decode(errors='replace')[-2000:]}\n{advice}Or run this in a terminal, "
            f"where it may change other packages' versions, then restart the kernel:\n"
            + subprocess.list2cmdline(install)
        ) from None
    shutil.rmtree(folder)
    invalidate_caches()


set_up()
