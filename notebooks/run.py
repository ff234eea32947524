"""Execute the notebooks, and fail on any error or on anything written to stderr."""

import argparse
import os
import sys
from pathlib import Path

import matplotlib.font_manager  # noqa: F401  Builds the font cache here, where its notice does no harm.
import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError
from traitlets.config import Config

HERE = Path(__file__).parent


def run(path: Path, write: bool) -> list[str]:
    """What went wrong in one notebook. Its outputs are stored only if nothing did."""
    notebook = nbformat.read(path, as_version=4)
    # A slow machine must not bring up progress bars, and the caller's backend must not replace the inline one.
    environment = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"} | {"TQDM_DELAY": "3600"}
    config = Config({"KernelManager": {"transport_encryption": "auto"}})
    client = NotebookClient(notebook, config=config, timeout=300, record_timing=False, coalesce_streams=True)
    try:
        client.execute(env=environment)
    except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
        return [str(error)]
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    faults = [output.text for output in outputs if output.get("name") == "stderr" and output.text.strip()]
    if write and not faults:
        nbformat.write(notebook, path)
    return faults


def main() -> int:
    """Run each notebook, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, help="the notebooks to run (default: all)")
    parser.add_argument("--write", action="store_true", help="store the outputs in the notebooks")
    arguments = parser.parse_args()
    failed = False
    for path in arguments.notebooks or sorted(HERE.glob("*.ipynb")):
        faults = run(path, arguments.write)
        print(f"{'FAILED' if faults else 'ok'}  {path.name}", *faults, sep="\n", flush=True)
        failed |= bool(faults)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
