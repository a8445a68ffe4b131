"""Takes viewer.png, a picture of `symgrad view`: `python -m docs.images.screenshot`."""

import io
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

from tests.browser.chromium import chromium

MODEL = Path(__file__).parents[2] / "examples/model.py"
PICTURE = Path(__file__).with_name("viewer.png")


def screenshot(file: Path) -> bytes:
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 840, "height": 578}, device_scale_factor=1.5)
        page.goto(file.as_uri())
        page.locator("svg.shown [data-box]", has_text="layer1").click()
        return page.screenshot()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "view.html")
        command = ["view", f"{MODEL}:loss", "--grad", "--output", str(file)]
        subprocess.run([sys.executable, "-m", "symgrad.tools", *command], check=True)
        picture = Image.open(io.BytesIO(screenshot(file))).convert("RGB")
    picture.quantize(256, dither=Image.Dither.NONE).save(PICTURE, optimize=True)  # to stay small
