"""MathML as TeX. Symbols such as α and ≤ stay as they are.

The package mathml-to-latex writes a binomial as a fraction, a matrix in brackets without its environment, and content
MathML as nothing.
"""

import re

from molecule_assets.reading.html.nodes import Node, children_of, is_element

DEEPEST = 60  # below this an element is taken as its plain text
TOKENS = frozenset("mi mn mo mtext ms ci cn csymbol".split())
NOT_SHOWN = frozenset("annotation annotation-xml mphantom none mprescripts maligngroup malignmark".split())
# By the element's name and its number of children.
TEMPLATES = {
    ("mfrac", 2): r"\frac{%s}{%s}",
    ("msup", 2): "%s^{%s}",
    ("mover", 2): "%s^{%s}",
    ("msub", 2): "%s_{%s}",
    ("munder", 2): "%s_{%s}",
    ("msubsup", 3): "%s_{%s}^{%s}",
    ("munderover", 3): "%s_{%s}^{%s}",
}
ACCENTS = {
    "mover": {"overline": "¯‾―_\u0304\u0305", "vec": "→\u20d7", "hat": "^ˆ\u0302", "tilde": "~˜\u0303"}
    | {"dot": "˙\u0307", "ddot": "¨\u0308", "overbrace": "⏞"},
    "munder": {"underline": "¯‾―_\u0332", "underbrace": "⏟"},
}
FONTS = {"double-struck": "mathbb", "bold": "mathbf", "script": "mathcal", "fraktur": "mathfrak"}
FUNCTIONS = frozenset("sin cos tan cot sec csc arcsin arccos arctan sinh cosh tanh log ln lg exp lim max min".split())
ESCAPES = str.maketrans(
    {character: "\\" + character for character in "{}%#&$_"}
    | {"\\": "\\backslash "}
    | dict.fromkeys("\u2061\u2062\u2063\u2064", "")  # invisible operators
)
ENDS_IN_COMMAND = re.compile(r"\\[a-zA-Z]+$")
ONE_SYMBOL = re.compile(r".|[\d.]+|\\[a-zA-Z]+")


def tex_of_mathml(element: Node, depth: int = 0) -> str:
    name = _name_of(element)
    if name in NOT_SHOWN:
        return ""
    if name in TOKENS or depth > DEEPEST:
        return _token(element)
    children = [child for child in children_of(element) if is_element(child)]
    parts = [tex_of_mathml(child, depth + 1) for child in children]
    if (name, len(parts)) in TEMPLATES:
        return _fraction_or_script(element, children, parts)
    match name:
        case "msqrt":
            return rf"\sqrt{{{_joined(parts)}}}"
        case "mroot" if len(parts) == 2:
            return rf"\sqrt[{parts[1]}]{{{parts[0]}}}"
        case "menclose":
            command = _enclosure(element.getattr("notation") or "")
            return rf"\{command}{{{_joined(parts)}}}"
        case "mfenced":
            return _fenced(element, parts)
        case "mtable":
            return r"\begin{matrix}" + r" \\ ".join(parts) + r"\end{matrix}"
        case "mtr" | "mlabeledtr":
            return " & ".join(parts)
        case "mmultiscripts" if parts:
            names = [_name_of(child) for child in children]
            divide = names.index("mprescripts") if "mprescripts" in names else len(names)
            return _scripts(parts[divide + 1 :], "{}") + _as_a_base(parts[0]) + _scripts(parts[1:divide], "")
        case "maction" if parts:
            return parts[0]
        case "mstack" | "mlongdiv":  # sums set out in rows
            return ";".join(filter(None, parts))
        case "mspace":
            return " "
        case "apply" if parts:  # content MathML, which names its operators: plus(a, 1)
            operator = parts[0] or rf"\operatorname{{{_name_of(children[0])}}}"
            return f"{operator}({', '.join(parts[1:])})"
    return _joined(parts) if parts else _token(element)


def _name_of(element: Node) -> str:
    return element.tag.rpartition(":")[2]


def _token(element: Node) -> str:
    text = element.text.translate(ESCAPES)
    if _name_of(element) in ("mtext", "ms") and text.strip():
        return rf"\text{{{text}}}"
    text = text.strip()
    if text in FUNCTIONS:
        return "\\" + text
    font = FONTS.get(element.getattr("mathvariant"))
    return rf"\{font}{{{text}}}" if font else text


def _joined(parts: list[str]) -> str:
    """The parts in a row, with a space where a command would run into what follows."""
    return "".join(part + " " if ENDS_IN_COMMAND.search(part) else part for part in parts).rstrip(" ")


def _fraction_or_script(element: Node, children: list[Node], parts: list[str]) -> str:
    name, base = _name_of(element), parts[0]
    if name == "mfrac":
        has_no_bar = re.fullmatch(r"0(\.0*)?[a-z]*", element.getattr("linethickness") or "")
        return rf"{{{base} \atop {parts[1]}}}" if has_no_bar else TEMPLATES[name, 2] % tuple(parts)
    mark = children[1].text.strip()
    for command, marks in ACCENTS.get(name, {}).items():
        if len(mark) == 1 and mark in marks:
            return rf"\{command}{{{base}}}"
    return TEMPLATES[name, len(parts)] % (_as_a_base(base), *parts[1:])


def _as_a_base(tex: str) -> str:
    """In braces if need be, so that a script applies to all of it."""
    return tex if ONE_SYMBOL.fullmatch(tex) else f"{{{tex}}}"


def _enclosure(notation: str) -> str:
    if "strike" in notation:
        return "cancel"
    return {"radical": "sqrt", "top": "overline", "bottom": "underline"}.get(notation, "boxed")


def _fenced(element: Node, parts: list[str]) -> str:
    separators = "".join(element.getattr("separators", ",").split())
    pieces = [element.getattr("open", "(").translate(ESCAPES)]
    for number, part in enumerate(parts):
        if number and separators:
            pieces.append(separators[min(number, len(separators)) - 1])  # the last one repeats
        pieces.append(part)
    return _joined([*pieces, element.getattr("close", ")").translate(ESCAPES)])


def _scripts(parts: list[str], base: str) -> str:
    """Pairs of a subscript and a superscript, the first of which is set on `base`."""
    pairs = [
        (f"_{{{below}}}" if below else "") + (f"^{{{above}}}" if above else "")
        for below, above in zip(parts[::2], parts[1::2], strict=False)
    ]
    return base + "{}".join(pairs) if pairs else ""
