"""Install from a wheel and from git, away from the checkout, and run the README's examples."""

import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PIP = "-m", "pip", "--quiet", "--disable-pip-version-check"
README = "-P", ROOT / "tests/test_readme.py"


def check(source: str, folder: Path) -> None:
    install, remove = (*PIP, "install", "--no-compile", source), (*PIP, "uninstall", "-y", "jaxclf")
    for arguments in install, README, remove:
        subprocess.run([folder / "venv/bin/python", *arguments], cwd=folder, check=True)
    print(f"The README runs after `pip install {source}`.")


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    subprocess.run([sys.executable, *PIP, "wheel", "--no-deps", "-w", folder, ROOT], check=True)
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    for source in next(folder.glob("*.whl")), f"git+{ROOT.as_uri()}":
        check(str(source), folder)
