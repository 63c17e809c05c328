"""`conda env export` and `conda list`, as the packages that a Python index has for them."""

import re
from pathlib import Path

from lossbisect.errors import UsageError
from lossbisect.readers.pins import Pins
from lossbisect.readers.requirements import read_requirements

MAX_YAML_CHARACTERS = 1 << 20
_SPEC = re.compile(
    r"(?:\S+::)?([\w.-]+)\s*(==?(?!=)|(?=[<>!~\d])|$)\s*(\S*?)(?:(?<![<>!~=])[= ]([^\s=]+))?"
)
_RENAMED = {
    "pytorch": "torch",
    "pytorch-cpu": "torch",
    "pytorch-gpu": "torch",
    "matplotlib-base": "matplotlib",
    "msgpack-python": "msgpack",
    "brotli-python": "brotli",
    "python-xxhash": "xxhash",
    "python-tzdata": "tzdata",
    "python-fastjsonschema": "fastjsonschema",
    "pytables": "tables",
}
# Built for Python, or known by name where the export leaves builds out.
_CONDA_ONLY = re.compile(
    r"_.*|lib(?!rosa$|cst$|clang$).*|(?:ana|mini)?conda.*|mamba|cuda.*|mkl.*|xorg-.*|aws-(?:c|sdk).*"
    r"|ld_impl.*|.*_linux-\w+|.*-(?:mutex|cpp|openmp)|font.*-.*|qt.*-.*|python_abi|numpy-base"
    r"|pytorch-cuda|torchtriton|pyarrow-core|cpuonly|cudnn|nccl|magma|blas|openblas|tbb|bzip2|xz"
    r"|zlib|zstd|lz4-c|ca-certificates|openssl|ncurses|readline|sqlite|tk|tzdata|yaml|expat|icu"
    r"|ffmpeg|freetype|giflib|gmp|gnutls|jpeg|lame|lcms2|lerc|mpc|mpfr|nettle|openh264|openjpeg"
    r"|krb5|c-ares|gflags|glog|orc|re2|snappy|utf8proc|zeromq|pcre2?|glib|dbus|sleef|git|gcc|gxx"
)


def read_conda_yaml(text: str, path: Path, pins: Pins) -> None:
    import yaml

    hint = "Save it again with `conda env export`."
    if len(text) > MAX_YAML_CHARACTERS:
        raise UsageError(f"{path} is past the limit of 1 MiB for a conda export.", hint)
    # A title or a code fence around the export is blanked, so that line numbers hold.
    text = re.sub(r"(?m)^(?![\w-]+:(?:\s|$)|[\s#-]).+", "", text)
    try:
        # The base loader keeps 3.10 as text.
        data = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise UsageError(f"{place}: not valid YAML.", hint) from error
    entries = data.get("dependencies") if isinstance(data, dict) else None
    if not isinstance(entries, list):
        raise UsageError(f"{path} has no list of dependencies.", hint)
    sections = [entry.get("pip") for entry in entries if isinstance(entry, dict)]
    pip = next((section for section in sections if isinstance(section, list)), [])
    lines = list(dict.fromkeys(line for line in pip if isinstance(line, str)))
    for spec in dict.fromkeys(entry for entry in entries if isinstance(entry, str)):
        _add_spec(spec, str(path), pins)
    # pip runs after conda, and replaces what conda put there.
    for line in lines:
        if "==" in line:
            pins.discard(line.partition("==")[0].strip())
    read_requirements("\n".join(lines), path, pins)


def read_conda_list(text: str, source: str, pins: Pins) -> None:
    """The columns of `conda list`, and its --export and --explicit forms."""
    for number, line in enumerate(text.split("\n"), 1):
        line, place = line.strip(), f"{source}, line {number}"
        if not line or line.startswith(("#", "@", "```")):
            continue
        cells = line.split()
        if "://" in cells[0]:
            file = line.partition("#")[0].rpartition("/")[2]
            cells = file.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
        if len(cells) >= 3 and cells[1][:1].isdigit():
            line = "=".join(cells[:3])
        _add_spec(line, place, pins)


def _add_spec(spec: str, place: str, pins: Pins) -> None:
    match = _SPEC.fullmatch(spec) if len(spec) < 300 else None
    if not match:
        pins.note("Ignored, not being a conda package", spec)
        return
    name, operator, version, build = match[1].lower(), match[2], match[3], match[4] or ""
    if name == "python":
        pins.set_python(version)
    elif not build.startswith("pypi") and (
        _CONDA_ONLY.fullmatch(name) or (build and "py" not in build and name not in _RENAMED)
    ):
        pins.note("Ignored, being only in conda", name)
    else:
        if name in _RENAMED:
            pins.note("Renamed as the index has it", f"{name} to {_RENAMED[name]}")
        # To conda, `numpy=1.26` is any 1.26.
        if operator == "=" and not build and re.fullmatch(r"\d+(\.\d+)?", version):
            version += ".*"
        is_pin = version[:1].isdigit()
        pins.add_text(_RENAMED.get(name, name) + ("==" if is_pin else "") + version, place)
