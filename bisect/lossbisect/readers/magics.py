"""A notebook's cell as plain Python, which needs no IPython."""

import ast
import inspect
import re
import shlex
import textwrap
import tokenize
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lossbisect.readers.installs import without_installs
from lossbisect.readers.pins import Pins
from lossbisect.readers.python import parse

_CELL_MAGIC = re.compile(r"%%(?P<name>\S+) *(?P<rest>.*)\n?(?P<body>(?s:.*))")
_LINE_MAGIC = re.compile(
    r"(?P<indent>\s*)(?:(?P<target>[\w.,\[\] ]{1,200}=)\s*(?=[!%]))?"
    # Jupyter takes `pip install` without its percent sign too.
    r"(?:!{1,2}(?P<shell>.*)|(?:%|(?=pip3? +(?:un)?install ))(?P<name>\w+)\s*(?P<rest>.*)"
    r"|\?{1,2}[\w.]+|[\w.]+\?{1,2})\s*"
)
_BRACKETS = dict.fromkeys((tokenize.LPAR, tokenize.LSQB, tokenize.LBRACE), 1)
_BRACKETS |= dict.fromkeys((tokenize.RPAR, tokenize.RSQB, tokenize.RBRACE), -1)
_LINE_ENDS = (tokenize.NEWLINE, tokenize.NL)
_TIMERS = ("time", "timeit", "prun")
_TIMER_OPTIONS = re.compile(r"^(?:-[nrp] ?\d+\s+|-[qotc]\s+)+")
_SHELL_ALIASES = re.compile(r"pip3?|uv|conda|(micro)?mamba|ls|cat|cp|mv|rm|mkdir|rmdir|pwd")
# These change only what Jupyter shows.
_DISPLAY = re.compile(
    r"matplotlib|(re)?load_ext|autoreload|aimport|config|tensorboard|xmode|precision|whos?"
    r"|html|HTML|markdown|latex|javascript|js|svg"
)


@dataclass(frozen=True)
class Translator:
    """What the cells install, and notes on what isn't run, go into `pins`."""

    notebook: Path
    pins: Pins

    def cell(self, source: str) -> str:
        source = textwrap.dedent(source).strip("\n")
        if magic := _CELL_MAGIC.fullmatch(re.sub(r"\A(?:\s*#.*\n)*\s*", "", source)):
            return self._cell_magic(magic["name"], magic["rest"].strip(), magic["body"])
        code = _showing_its_result("\n".join(self._lines(source)))
        return f"_nb_await({code!r})" if _awaits(code) else code

    def _lines(self, source: str) -> list[str]:
        """Inside a string or brackets, a line that starts with `%` or `!=` is no magic.

        So the tokenizer reads each line as soon as it is translated, and tells where we are.
        """
        pending, done = deque(source.split("\n")), []
        starts_a_statement = True

        def next_line() -> str:
            nonlocal starts_a_statement
            if not pending:
                return ""
            line = pending.popleft()
            if starts_a_statement and _LINE_MAGIC.fullmatch(line):
                while line.endswith("\\"):
                    line = f"{line[:-1]} {pending.popleft() if pending else ''}"
                line = self._line(line)
            done.append(line)
            starts_a_statement = False
            return f"{line.lstrip()}\n"

        while pending:  # After an error, the tokenizer starts again on the next line.
            starts_a_statement, depth = True, 0
            with suppress(tokenize.TokenError, SyntaxError, ValueError):
                for token in tokenize.generate_tokens(next_line):
                    depth += _BRACKETS.get(token.exact_type, 0)
                    starts_a_statement = depth <= 0 and token.type in _LINE_ENDS
        return done

    def _cell_magic(self, name: str, rest: str, body: str) -> str:
        if name in (*_TIMERS, "capture"):
            return self.cell(body)
        if name in ("bash", "sh") or (name == "script" and rest in ("bash", "sh")):
            script = without_installs(body, self.notebook, self.pins)
            return f"_nb_script({script!r})"
        if name in ("writefile", "file") and (words := _words(rest)):
            mode = "a" if words[0] in ("-a", "--append") else "w"
            return f"_nb_write({words[-1]!r}, {mode!r}, {body + chr(10)!r})"
        return self._skipped(f"%%{name}")

    def _line(self, line: str) -> str:
        magic = _LINE_MAGIC.fullmatch(line)
        if magic is None:
            return line
        indent, target = magic["indent"], f"{magic['target']} " if magic["target"] else ""
        name, rest = magic["name"], (magic["rest"] or "").strip()
        if name in _TIMERS:
            return self._line(indent + target + (_TIMER_OPTIONS.sub("", rest) or "None"))
        if magic["shell"] is not None or _SHELL_ALIASES.fullmatch(name or ""):
            command = f"{name} {rest}" if name else magic["shell"]
            command = without_installs(command, self.notebook, self.pins)
            code = f"_nb_shell({command!r}, capture={bool(target)})"
        elif name in ("env", "set_env") and (pair := re.fullmatch(r"(\w+)\s*[= ]\s*(.*)", rest)):
            code = f"_nb_os.environ.update({{{pair[1]!r}: _nb_expand({pair[2]!r})}})"
        elif name == "cd":
            folder = rest.removeprefix("-q").strip().strip("'\"") or "~"
            code = f"_nb_os.chdir(_nb_os.path.expanduser(_nb_expand({folder!r})))"
        elif name == "run" and re.match(r"(?:-i +)?\S+\.py\b", rest):
            code = f"_nb_run(_nb_expand({rest.removeprefix('-i ')!r}))"
        else:
            code = self._skipped(f"%{name}") if name else "None"
        return indent + target + code

    def _skipped(self, magic: str) -> str:
        if not _DISPLAY.fullmatch(magic.lstrip("%")):
            self.pins.note("Not run, being a magic that needs Jupyter", magic)
        return "None"


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()


def _awaits(code: str) -> bool:
    """Jupyter allows `await` outside a function, and a script doesn't."""
    if not re.search(r"\b(?:await|async)\b", code):
        return False
    with suppress(SyntaxError, ValueError, RecursionError):
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        compiled = compile(parse(code), "<cell>", "exec", flags, dont_inherit=True)
        return bool(compiled.co_flags & inspect.CO_COROUTINE)
    return False


def _showing_its_result(code: str) -> str:
    """Jupyter shows a cell's last expression, and that may be the only place of a metric."""
    try:
        last = parse(code).body[-1]
    except (SyntaxError, ValueError, IndexError, RecursionError):
        return code
    if not isinstance(last, ast.Expr) or last.col_offset or code.rstrip().endswith(";"):
        return code
    lines = code.split("\n")
    lines[last.lineno - 1] = f"_nb_last = {lines[last.lineno - 1]}"
    return "\n".join([*lines, "_nb_show(_nb_last)"])
