"""Small stores of real images, for the tests of stored canvases."""

import shutil

import flareless
from flareless.store.contents import feature_rows, recipes
from flareless.store.store import Store

SHARED = 'mask = "bitmap"\n[aia]\nmin_coverage = 0\ncalibration = "none"\n'
BANKS = ("hmi", "aia171")


def write_recipe(folder, name, seed=0, more=""):
    path = folder / f"{name}.toml"
    path.write_text(SHARED + more + "".join(f"[{bank}]\ncount = 8\nseed = {seed}\n" for bank in BANKS))
    return path


def copy_images(data, folder):
    """HARP 377 with its AIA cutouts, and four records of March 2012 that have none."""
    shutil.copytree(data / "sharp/harp377", folder / "377")
    shutil.copytree(data / "aia/harp377", folder / "aia")
    (folder / "2012").mkdir()
    for path in (data / "sharp/march2012").glob("*.144[15].2012*"):
        shutil.copy(path, folder / "2012")
    return folder


def featurize(store, recipe, **options):
    return flareless.featurize(store=store, features=BANKS, recipe=recipe, workers=1, **options)


def rows_of(root, name):
    """Each record's values as bytes, whether it was cropped, and its reason."""
    store, found = Store.open(root), {}
    index = feature_rows.index(store)
    for recipe in recipes.stored(store):
        if name in recipe.names:
            rows = index[recipe.hash]
            for row, values in zip(rows.to_pylist(), feature_rows.values(store, rows, recipe.width), strict=True):
                found[recipe.family, row["harpnum"], row["time"]] = values.tobytes(), row["cropped"], row["reason"]
    return found
