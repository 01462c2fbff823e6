"""Write the README's animation from a fit of the phantom. `make animation` runs it."""

from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

import endo4d
from endo4d.api.run import fitted_of
from endo4d.data.phantom import Phantom
from endo4d.export.demo import demo_images

with TemporaryDirectory() as folder:
    run = endo4d.fit_clip("phantom", folder, holdout=8, report=False)
    first, *others = map(Image.fromarray, islice(demo_images(fitted_of(run), Phantom()), 0, None, 2))
first.save(Path(__file__).with_name("demo.webp"), save_all=True, append_images=others, duration=90, quality=55)
