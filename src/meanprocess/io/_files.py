"""What every format shares: which file is meant, what its failures say, and outputs that appear whole or not at all."""

from __future__ import annotations

import json
import os
import re
import shutil
import sqlite3
import tempfile
import zipfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from meanprocess.errors import InputError, listing

NETCDF = (".nc", ".nc3", ".nc4", ".cdf", ".netcdf", ".h5", ".he5")
GEOTIFF = (".tif", ".tiff")
PARQUET = (".parquet", ".geoparquet", ".pq")
FEATHER = (".feather", ".arrow")
POLYGONS = (".gpkg", ".shp", ".geojson", ".json", ".fgb", ".gml", ".kml", ".gdb", ".zip", *PARQUET, *FEATHER)
COMPRESSED = (".gz", ".bz2", ".xz")
TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods", ".dta", ".sav", ".zsav", ".sas7bdat", ".xpt")
TABLE_OUTPUTS = (".csv", ".tsv", ".json", ".parquet", ".xlsx")
PICTURES = (".png", ".pdf", ".svg", ".jpg", ".jpeg")

# The key under which a file says how to put together what its format could not hold, and that record's version.
RECORD, FORMAT = "meanprocess", 1

_SHEET = re.compile(r"(.*\.xls[xm]):(.+)", re.IGNORECASE)
# A stale index or statistics file would be read with the new data.
_STALE_SIDECARS = (".aux.xml", ".ovr", ".msk", "-wal", "-shm")
_STALE_SHAPEFILE_PARTS = (".prj", ".qix", ".sbn", ".sbx")
_SHAPEFILE_PARTS = (".shx", ".dbf", ".cpg", *_STALE_SHAPEFILE_PARTS)


class Source(NamedTuple):
    """A file, and a layer, sheet or variable in it."""

    path: Path
    part: str | None

    @classmethod
    def of(cls, given: Source | Path | str) -> Source:
        """From `FILE` or `FILE:NAME`."""
        if isinstance(given, Source):
            return given
        if not isinstance(given, str | os.PathLike):
            raise InputError(f"A file's name is needed, but a {type(given).__name__} was given.")
        text = str(Path(given).expanduser()) if str(given).startswith("~/") else str(given)
        cuts = [(text[: colon.start()], text[colon.end() :]) for colon in re.finditer(":", text)]
        for stem, part in [(text, None), *cuts[::-1]]:
            if stem and Path(stem).exists():
                return cls(Path(stem), part)
        raise InputError(f"There is no file {text}. Check its name and folder.")

    @property
    def text(self) -> str:
        return str(self.path) if self.part is None else f"{self.path}:{self.part}"

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    @property
    def is_netcdf(self) -> bool:
        """Or Zarr. Models such as WRF write files with no ending."""
        if self.suffix in (*NETCDF, ".zarr") or self.path.is_dir():
            return not self.path.is_dir() or self.suffix == ".zarr" or _is_zarr(self.path)
        with self.path.open("rb") as file:
            return file.read(4) in (b"CDF\1", b"CDF\2", b"CDF\5", b"\x89HDF")

    @property
    def is_table(self) -> bool:
        """Whether it has rows with no geometry. Some endings serve both kinds."""
        with reading(self.path):
            if self.suffix in (*PARQUET, *FEATHER):
                from pyarrow.dataset import dataset

                schema = dataset(self.path, format="parquet" if self.suffix in PARQUET else "feather").schema
                return b"geo" not in (schema.metadata or {})
            if self.suffix == ".zip":
                return all(Path(name).suffix.lower() in (*TABLES, "") for name in zipped_files(self.path))
            if self.suffix == ".json":
                with self.path.open("rb") as file:
                    return file.read(99).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[")
        return self.suffix in (*TABLES, *COMPRESSED)


def _is_zarr(folder: Path) -> bool:
    return any((folder / mark).exists() for mark in ("zarr.json", ".zgroup"))


def split_sheet(path: Path | str) -> tuple[Path, str | None]:
    """The file and the sheet in `book.xlsx:Sheet`."""
    named = _SHEET.fullmatch(str(path))
    return (Path(named[1]), named[2]) if named else (Path(path), None)


def zipped_files(path: Path) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        return [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]


def require_dask(purpose: str) -> None:
    if not all(map(find_spec, ("dask", "distributed", "zarr"))):
        raise InputError(f"{purpose} needs the dask extra. In a clone of meanprocess, run: pip install '.[dask]'")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in whatever its library raises. Each has errors of its own, and a damaged file can give any."""
    try:
        yield
    except (InputError, MemoryError, Warning):
        raise
    except Exception as error:
        cause = error.__cause__ or error
        raise InputError(f"Cannot read {path} ({cause}). Check that it is whole, and that its ending fits.") from error


def record_text(record: dict[str, Any], indent: int | None = None) -> str:
    return json.dumps({"format": FORMAT, **record}, indent=indent, default=plain)


def read_record(text: str | None, path: Path) -> dict[str, Any]:
    record = json.loads(text or "{}")
    if isinstance(version := record.get("format"), int) and version > FORMAT:
        raise InputError(f"{path} is in format {version}, and this meanprocess reads up to {FORMAT}. Upgrade it.")
    return dict(record)


def plain(value: Any) -> Any:
    """What JSON can hold."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


class Output(NamedTuple):
    """A destination, or None if it was not asked for, and the suffixes that it may have.

    `beside` has any files that are written with it, other than its format's own.
    """

    path: Path | None
    suffixes: Collection[str]
    beside: tuple[Path, ...] = ()


def record_file(path: Path) -> Path:
    """Where the record is kept, for a format that has no place for one."""
    return path.with_name(f"{path.name}.json")


def _files_of(path: Path) -> list[Path]:
    """The file, and those beside it that its format reads and writes with it."""
    suffix = path.suffix.lower()
    parts = [path.with_suffix(part) for part in _SHAPEFILE_PARTS if suffix == ".shp"]
    return [path, *parts, *[record_file(path)] * (suffix in (".shp", ".geojson", ".fgb"))]


def _files_read(path: Path) -> list[Path]:
    if path.suffix.lower() not in (".vrt", ".asc", ".bil", ".flt"):
        return _files_of(path)
    import rasterio

    # A mosaic's tiles, or a header and a projection.
    with reading(path), rasterio.open(path) as raster:
        return [Path(name) for name in raster.files]


@contextmanager
def staged(*outputs: Output, inputs: Iterable[Path | str | None] = ()) -> Iterator[list[Path | None]]:
    """Yield a path to write each output to, and move them all into place if the block ends well.

    A destination that cannot be written is refused on entry, so do the work inside the block. Each draft has its final
    name in a temporary folder, because drivers read the name. Whatever else is written in that folder moves with it.
    """
    taken = [file for path in inputs if path is not None for file in _files_read(Path(path))]
    with ExitStack() as stack:
        drafts = [None if each.path is None else _draft(each, taken, stack) for each in outputs]
        moves = [(draft, each.path) for draft, each in zip(drafts, outputs, strict=True) if draft and each.path]
        try:
            yield drafts
            for draft, _ in moves:
                _flush(draft.parent)
            for draft, path in moves:
                _move_in(draft, path)
        except InputError as error:
            message = str(error)
            for draft, path in moves:
                message = message.replace(str(draft), str(path))
            error.args = (message,)
            raise
        except BrokenPipeError:
            # Whoever read the printed output has stopped, which is no fault of the disk.
            raise
        except (OSError, RuntimeError) as error:
            # netCDF4 and pyogrio report a full disk as a RuntimeError.
            if not (isinstance(error, OSError) or "NetCDF" in str(error) or "pyogrio" in type(error).__module__):
                raise
            names, cause = " and ".join(str(path) for _, path in moves) or "the result", error.__cause__ or error
            raise InputError(
                f"Cannot write {names} ({cause}). Check the disk's space and access, and that the inputs are whole."
            ) from error


@contextmanager
def drafted(output: Output) -> Iterator[Path]:
    """`staged`, for one output."""
    with staged(output) as (draft,):
        assert draft
        yield draft


def _draft(output: Output, taken: list[Path], stack: ExitStack) -> Path:
    path = output.path
    assert path
    if path.suffix.lower() not in output.suffixes:
        raise InputError(f"Cannot write {path}: give it one of the endings {', '.join(output.suffixes)}.")
    try:
        written = [*_files_of(path), *output.beside]
        for file in written:
            if any(_collide(file, other) for other in taken):
                which = "it is" if file == path else f"{file.name}, which is written beside it, is"
                raise InputError(f"Cannot write {path}: {which} also an input or another output. Choose another name.")
        if path.is_dir() and not _is_zarr(path):
            raise InputError(f"Cannot write {path}: it is a folder. Choose another name.")
        if lost := _bystanders(path):
            raise InputError(f"Cannot write {path}: {listing(lost)} would be lost. Give another name.")
        taken += written
        folder = stack.enter_context(
            tempfile.TemporaryDirectory(prefix=".meanprocess-", dir=path.parent, ignore_cleanup_errors=True)
        )
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Choose a folder that exists and is writable."
        ) from error
    return Path(folder).resolve() / path.name


def _collide(one: Path, other: Path) -> bool:
    """Whether they are one file, under any link or letter case, or one is a store that holds the other."""
    one, other = one.resolve(), other.resolve()
    same = one.exists() and other.exists() and one.samefile(other)
    return same or one.is_relative_to(other) or other.is_relative_to(one)


def _bystanders(path: Path) -> list[str]:
    """What writing here would destroy, beyond one earlier map or table: a container's other contents, by name."""
    suffix = path.suffix.lower()
    if suffix == ".shp" and not (path.exists() or path.with_suffix(".shx").exists()):
        # With no shapefile there, these are a table of their own and a raster's projection.
        return [part.name for part in (path.with_suffix(".dbf"), path.with_suffix(".prj")) if part.exists()]
    if path.is_dir():
        return _zarr_groups(path)
    if path.is_file() and suffix == ".gpkg":
        tables = geopackage_tables(path)
        return [] if list(tables.values()) == ["features"] else list(tables)
    if suffix == ".xlsx" and zipfile.is_zipfile(path):
        import openpyxl

        with reading(path), closing(openpyxl.load_workbook(path, read_only=True)) as book:
            return list(book.sheetnames) if len(book.sheetnames) > 1 else []
    return []


def _zarr_groups(store: Path) -> list[str]:
    def is_group(folder: Path) -> bool:
        described = folder / "zarr.json"
        return (folder / ".zgroup").exists() or (
            described.exists() and json.loads(described.read_bytes()).get("node_type") == "group"
        )

    with reading(store):
        return sorted(folder.name for folder in store.iterdir() if folder.is_dir() and is_group(folder))


def geopackage_tables(path: Path) -> dict[str, str | None]:
    """Each table of the user's, with its kind if it is registered. GDAL lists rasters and vectors only apart."""
    query = """
        SELECT name, data_type FROM sqlite_master LEFT JOIN gpkg_contents ON lower(name) = lower(table_name)
        WHERE type IN ('table', 'view') AND (data_type IS NOT NULL OR NOT (
            name GLOB 'gpkg*' OR name GLOB 'rtree_*' OR name GLOB 'sqlite_*'))
    """
    with path.open("rb") as file:
        if file.read(6) != b"SQLite":
            return {}
    with reading(path), closing(sqlite3.connect(path)) as database:
        return dict(database.execute(query))


def _flush(folder: Path) -> None:
    """A network disk may admit only now that it is full."""
    for path in filter(Path.is_file, folder.iterdir()):
        with path.open("r+b") as file:
            os.fsync(file.fileno())


def _move_in(draft: Path, path: Path) -> None:
    files = list(draft.parent.iterdir())
    stale = [path.with_name(path.name + ending) for ending in _STALE_SIDECARS]
    for sidecar in stale + [path.with_suffix(part) for part in _STALE_SHAPEFILE_PARTS if path.suffix.lower() == ".shp"]:
        sidecar.unlink(missing_ok=True)
    if path.is_dir():
        # A folder cannot be replaced in one step. The old one goes when the temporary folder does.
        shutil.move(path, draft.parent / ".replaced")
    for file in files:
        file.replace(path.parent / file.name)
