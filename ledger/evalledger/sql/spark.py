"""A standalone query in Spark SQL, or the reason that Spark cannot give the same number.

That depends on types, so they are followed. sqlglot translates spelling, not meaning. So each node is either listed
as meaning the same, or rewritten here in a form that holds with Spark's ANSI mode on or off.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import sqlglot
from sqlglot import exp

from evalledger.arrays import Floats
from evalledger.engine.evaluation import Component, Evaluation
from evalledger.errors import InputError
from evalledger.expressions import syntax
from evalledger.expressions.parsing import Expression, parse
from evalledger.expressions.sql_text import (
    LARGEST_EXPONENT,
    Adder,
    Lines,
    finest_bit,
    on_one_line,
    sums_exactly,
)
from evalledger.expressions.syntax import Node
from evalledger.sql.dialect import Dialect, QueryInputs, addends_of, cancels

_NUMBERS = {"integer", "float"}
_CONSTANTS = {"BOOLEAN": "boolean", "INTEGER": "integer", "NUMERIC": "float", "STRING": "text"}
_CASTS = {
    **dict.fromkeys(("boolean", "bool"), "boolean"),
    **dict.fromkeys(("int", "integer", "bigint"), "integer"),
    **dict.fromkeys(("text", "varchar"), "text"),
    "double": "float",
}
# The engines read other spellings differently: '1.5' as an integer is 2 in DuckDB, and 1 or an error in Spark.
_PLAIN = {"integer": r"-?[0-9]{1,18}", "float": r"-?[0-9]{1,99}(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?"}
_ROUNDINGS = ("floor", "ceil", "ceiling", "trunc", "round")
_MATHS = ("sqrt", "exp", "ln", "log", "log2", "log10", "sin", "cos", "atan", "tanh", "degrees", "radians")
_LIKE = ("~~", "!~~")

# From a function's name to the types that it takes, how many arguments, and the type that it gives.
# Without one, it gives that of its arguments.
_FUNCTIONS: dict[str, tuple[set[str], int | None, str | None]] = {
    **dict.fromkeys(("+", "-", "*", "abs"), (_NUMBERS, None, None)),
    **dict.fromkeys(("/", "**", "^", "pow", "power"), (_NUMBERS, 2, "float")),
    **dict.fromkeys(("//", "%", "mod"), ({"integer"}, 2, None)),
    **dict.fromkeys(_MATHS, (_NUMBERS, 1, "float")),
    **dict.fromkeys(_ROUNDINGS, ({"float"}, 1, None)),
    **dict.fromkeys(("isnan", "isinf", "isfinite"), (_NUMBERS, 1, "boolean")),
    **dict.fromkeys(("least", "greatest"), ({*_NUMBERS, "text"}, None, None)),
    **dict.fromkeys(("contains", "starts_with", "ends_with", *_LIKE), ({"text"}, 2, "boolean")),
    **dict.fromkeys(("length", "len"), ({"text"}, 1, "integer")),
    "||": ({"text"}, 2, None),
    "pi": (set(), 0, "float"),
}
_WIDTH = 120  # bits, of the 126 that 38 digits hold
_HALF = 62
_SAME = frozenset(
    """Select From Where Group Join Union Subquery Table TableAlias Alias Column Identifier Star Distinct
    Window Order Ordered Paren Null Boolean DataType DataTypeParam Case If Coalesce Nullif And Or Not Is In
    Between EQ NEQ LT LTE GT GTE NullSafeEQ NullSafeNEQ Add Sub Mul Neg IntDiv Abs Sqrt Exp Sin Cos Atan Tanh
    Degrees Radians Pi Round Like DPipe Chr Contains StartsWith EndsWith Count CountIf Sum Avg Min Max Median
    ArgMin ArgMax RowNumber Lag FirstValue Explode Lambda""".split()  # noqa: SIM905
)
_INFINITY, _NAN = "DOUBLE('Infinity')", "DOUBLE('NaN')"
_LONGEST_REPEATED = 120
_NEVER_ZERO = re.compile(r"\(*-?[0-9.]*[1-9][0-9.eE+-]*D?\)*|COUNT\(\*\)|POWER\(2, -?[0-9]+\)")


def untranslatable(what: str, expression: str | None = None) -> InputError:
    """The refusal of something that Spark might compute differently."""
    place = f" in {expression!r}" if expression else ""
    other_way = "Record the expression as a column with `evl record --derive`, or use" if place else "Use"
    return InputError(
        f"--dialect spark: cannot translate {what}{place}, since Spark might give another result. "
        f"{other_way} --dialect duckdb."
    )


class _TypeChecker:
    """Follows the types through an expression, to find what would mean something else in Spark."""

    def __init__(self, expression: Expression, inputs: QueryInputs | None) -> None:
        """Without `inputs`, the expression is a formula, whose every name is a float."""
        self._expression, self._inputs = expression, inputs

    def check(self) -> None:
        """Refuse the expression unless Spark gives the same result."""
        self._allow(self._type(self._expression.tree) != "text", "text as a result")

    def _allow(self, condition: object, what: str) -> None:
        if not condition:
            raise untranslatable(what, self._expression.text)

    def _type(self, node: Node) -> str | None:
        """None for the constant NULL."""
        operands = list(syntax.children(node))
        match node["class"], node["type"]:
            case "CONSTANT", _:
                return self._constant(**node["literal"])
            case "COLUMN_REF", _:
                self._allow(len(node["column_names"]) == 1, "a field of a column")
                (name,) = node["column_names"]
                return self._inputs.holder_of(name).types[name] if self._inputs else "float"
            case "CAST", _:
                return self._cast(node)
            case "FUNCTION", _:
                return self._call(syntax.function_name(node), syntax.arguments(node))
            case "CASE", _:
                self._conditions([check["when_expr"] for check in node["case_checks"]], "WHEN")
                results = [check["then_expr"] for check in node["case_checks"]]
                return self._shared([*results, node["else_expr"]], "CASE")
            case _, "OPERATOR_COALESCE":
                return self._shared(operands, "coalesce")
            case _, "CONJUNCTION_AND" | "CONJUNCTION_OR" | "OPERATOR_NOT":
                self._conditions(operands, node["type"].rpartition("_")[2])
            case _, kind if kind.startswith(("COMPARE_", "OPERATOR_IS_")):
                self._shared(operands, "a comparison")
            case _:
                self._allow(False, syntax.expression_sql(node))
        return "boolean"

    def _constant(self, kind: str, text: str) -> str | None:
        fits = kind != "INTEGER" or (re.fullmatch(r"-?[0-9]{1,19}", text) and abs(int(text)) < 2**63)
        self._allow(fits and kind in (*_CONSTANTS, "NULL_LITERAL"), f"the constant {text}")
        return _CONSTANTS.get(kind)

    def _shared(self, nodes: list[Node], what: str) -> str | None:
        found = set(filter(None, map(self._type, nodes)))
        self._allow(len(found) < 2 or found == _NUMBERS, f"{what} of {' and '.join(sorted(found))}")
        return min(found, default=None)

    def _conditions(self, nodes: list[Node], word: str) -> None:
        for found in map(self._type, nodes):
            self._allow(found in ("boolean", None), f"{word} of {found}")

    def _call(self, name: str, given: list[Node]) -> str | None:
        if name == "if":
            self._conditions(given[:1], name)
            return self._shared(given[1:], name)
        if name == "nullif":
            # Checking the first operand twice would double the work at each level.
            first, second = map(self._type, given)
            self._allow(first and (second in (first, None) or {first, second} == _NUMBERS), "this nullif")
            return first
        shown = "LIKE" if name in _LIKE else name
        self._allow(name in _FUNCTIONS, {"~~*": "ILIKE", "!~~*": "ILIKE", "~~~": "GLOB"}.get(name, name))
        takes, count, gives = _FUNCTIONS[name]
        self._allow(count in (None, len(given)), f"{shown} with {len(given)} arguments")
        found = self._shared(given, shown)
        self._allow(found in takes or not given, f"{shown} of {found or 'NULL'}")
        if name in _LIKE:
            pattern = syntax.constant_text(given[1])
            self._allow(pattern is not None and "\\" not in pattern, "LIKE with a column or a backslash")
        return gives or found

    def _cast(self, node: Node) -> str:
        operand, name = node["child"], node["type_expr"]["type_name"]
        word = "TRY_CAST" if node.get("try_cast") else "CAST"
        self._allow(name.lower() in _CASTS and not node["type_expr"].get("children"), f"{word} to {name}")
        found, wanted = self._type(operand), _CASTS[name.lower()]
        what = f"{word} from {found} to {name}"
        self._allow(word == "CAST" or wanted == "float", what)
        if found == "text" and wanted != "text":
            self._allow(self._is_plain(operand, wanted), f"{what}, except of a column of plain numbers,")
        elif found == "float" and wanted == "integer":
            self._allow(syntax.function_name(operand) in _ROUNDINGS, f"{what}, except of floor or round,")
        else:
            self._allow((found, wanted) != ("float", "text"), what)
        return wanted

    def _is_plain(self, operand: Node, wanted: str) -> bool:
        if operand["class"] != "COLUMN_REF" or not self._inputs or wanted not in _PLAIN:
            return wanted == "float" and syntax.constant_text(operand) == "NaN"
        (name,) = operand["column_names"]
        labels = self._inputs.holder_of(name).codes(name)[1]
        return all(map(re.compile(_PLAIN[wanted]).fullmatch, labels))


@dataclass(frozen=True)
class DecimalAdder(Adder):
    """Writes exact sums in Spark's 38-digit decimals."""

    has_rest: bool = False
    """Some addends have bits too small for the range. What those bits come to is added as doubles."""

    @classmethod
    def exact_for(cls, *addends: Floats) -> Adder:
        sizes = np.abs(np.concatenate(addends))
        sizes = sizes[np.isfinite(sizes)]
        if sums_exactly(sizes):
            return Adder()
        finest = finest_bit(sizes)
        bits = min(finest, _WIDTH - math.frexp(sizes.sum())[1], LARGEST_EXPONENT)
        return cls(bits, has_rest=bits < finest)

    def sum(self, addend: str, window: str = "") -> str:
        bits = self.bits or 0
        # Spark casts a double to a decimal by way of its shortest digits, so each half goes through BIGINT.
        high = f"CAST(trunc({addend} * pow(2, {bits - _HALF})) AS BIGINT)"
        low = f"CAST(trunc(({addend} * pow(2, {bits})) % pow(2, {_HALF})) AS BIGINT)"
        total = f"sum(CAST({high} AS DECIMAL(19, 0)) * {2**_HALF} + {low}) {window}"
        rest = f" + sum(({addend}) % pow(2, {-bits})) {window}" if self.has_rest else ""
        return f"(CAST(CAST({total} AS VARCHAR) AS DOUBLE) / pow(2, {bits}){rest})"


def require_resolution(evaluation: Evaluation, component: Component) -> None:
    """Refuse sums that cancel down to where only `has_rest` is left, which is not exact."""
    for step in component.estimate.steps:
        for addends in addends_of(step):
            rest = float(np.abs(addends).sum()) * 2.0**-_WIDTH
            if addends.min() < 0 < addends.max() and cancels(rest, evaluation.value):
                raise untranslatable("a sum of values that cancel to within 38 digits")


def in_spark(select: str) -> str:
    """One SELECT, translated from DuckDB's SQL."""
    try:
        tree = sqlglot.parse_one(select, read="duckdb")
        for node in reversed(list(tree.walk())):
            if (text := _rewritten(node)) is not None:
                node.replace(exp.Var(this=text))
        return tree.sql("spark", pretty=True, unsupported_level=sqlglot.ErrorLevel.RAISE, max_text_width=100)
    except (sqlglot.errors.SqlglotError, RecursionError):
        raise untranslatable("an expression that sqlglot cannot follow") from None


def _rewritten(node: exp.Expr) -> str | None:
    """Spark's text for a node whose operands are done, or None if sqlglot's will do."""
    kind = node.name.lower() if isinstance(node, exp.Anonymous) else type(node).__name__
    if kind in _SAME:
        return None
    if kind in _BY_NODE:
        return _BY_NODE[kind](node)
    if kind in _BY_OPERANDS:
        return _BY_OPERANDS[kind](*(operand.sql("spark") for operand in node.iter_expressions()))
    raise untranslatable(node.sql("duckdb"))


def _with(template: str, *operands: str) -> str:
    """A template that repeats its operands. Long ones are named instead, or nesting would multiply them."""
    if all(len(operand) <= _LONGEST_REPEATED for operand in operands):
        return f"({template.format(*operands)})"
    lists = ", ".join(f"ARRAY({operand})" for operand in operands)
    function, parameters = ("TRANSFORM", "x") if len(operands) == 1 else ("ZIP_WITH", "(x, y)")
    return f"{function}({lists}, {parameters} -> {template.format(*'xy')})[0]"


def _literal(node: exp.Expr) -> str | None:
    """Without the D, a number with a point is a decimal, and so is all arithmetic on it."""
    return f"{node.name}D" if node.is_number and not node.name.isdigit() else None


def _cast(node: exp.Expr) -> str | None:
    if node.args["to"].sql("duckdb") == "BIGNUM":
        raise untranslatable("first or last over keys of 19 digits or more")
    return None


def _quotient(node: exp.Expr) -> str:
    """Dividing by zero gives an infinity or NaN in DuckDB, and an error or NULL in Spark."""
    top, bottom = node.this.sql("spark"), node.expression.sql("spark")
    nulls_zero = isinstance(node.expression, exp.Nullif) and node.expression.expression.name == "0"
    if nulls_zero or _NEVER_ZERO.fullmatch(bottom):
        return f"{top} / {bottom}"
    return _with("IF({1} = 0, {0} * POWER({1}, -1), TRY_DIVIDE({0}, {1}))", top, bottom)


def _power(base: str, exponent: str) -> str:
    """Java alone makes NaN of 1 to an undefined or infinite power."""
    if base == "2" or _NEVER_ZERO.fullmatch(exponent):
        return f"POWER({base}, {exponent})"
    is_one = f"{{1}} IS NOT NULL AND {{0}} = 1 OR {{0}} = -1 AND ABS({{1}}) = {_INFINITY}"
    return _with(f"IF({is_one}, 1D, POWER({{0}}, {{1}}))", base, exponent)


def _logarithm(node: exp.Expr) -> str:
    """Spark's are NULL at zero and below. With one argument, DuckDB's `log` is to base 10."""
    *base, operand = (argument.sql("spark") for argument in node.iter_expressions())
    name = "LN" if isinstance(node, exp.Ln) else f"LOG{base[0] if base else 10}"
    ends = f"WHEN {{0}} = 0 THEN -{_INFINITY} WHEN {{0}} < 0 THEN {_NAN}"
    return _with(f"CASE {ends} ELSE {name}({{0}}) END", operand)


def _whole(node: exp.Expr) -> str:
    """Spark's FLOOR and CEIL give a BIGINT, which holds no NaN and no large double. Its casts truncate."""
    operand = node.this.sql("spark")
    if isinstance(node, exp.Trunc) and isinstance(node.parent, exp.Cast) and _is_integer(node.parent):
        return str(operand)
    whole = "{0} - {0} % 1" if isinstance(node, exp.Trunc) else f"{node.key.upper()}({{0}})"
    return _with(f"IF(ABS({{0}}) < 1e18D, DOUBLE({whole}), {{0}})", operand)


def _is_integer(cast: exp.Cast) -> bool:
    return cast.to.is_type(*exp.DataType.INTEGER_TYPES)


def _series(node: exp.Expr) -> str:
    """Spark's SEQUENCE counts down where DuckDB's is empty."""
    first, last = node.args["start"].sql("spark"), node.args["end"].sql("spark")
    last += " - 1" if node.args.get("is_end_exclusive") else ""
    return f"IF({last} >= {first}, SEQUENCE({first}, {last}), ARRAY())"


def _extreme(node: exp.Expr) -> str | None:
    """Spark wants two operands."""
    return None if node.expressions else f"({node.this.sql('spark')})"


def _parquet(node: exp.Expr) -> str:
    path = re.sub(r"\[([*?\[])\]", r"\1", node.expressions[0].name)
    pattern = re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", path)
    if (":" in path and pattern != path) or "\n" in path:
        raise untranslatable(f"the path {path!r}")
    return f"parquet.{exp.to_identifier(pattern, quoted=True).sql('spark')}"


_BY_NODE: dict[str, Callable[[exp.Expr], str | None]] = {
    "Literal": _literal,
    "Div": _quotient,
    "GenerateSeries": _series,
    "ReadParquet": _parquet,
    **dict.fromkeys(("Cast", "TryCast"), _cast),
    **dict.fromkeys(("Ln", "Log"), _logarithm),
    **dict.fromkeys(("Floor", "Ceil", "Trunc"), _whole),
    **dict.fromkeys(("Least", "Greatest"), _extreme),
}
_BY_OPERANDS: dict[str, Callable[..., str]] = {
    "Pow": _power,
    "Mod": "({} % {})".format,
    "Length": "BIGINT(LENGTH({}))".format,
    "IsNan": f"({{}} = {_NAN})".format,
    "IsInf": f"(ABS(DOUBLE({{}})) = {_INFINITY})".format,
    "isfinite": f"(ABS(DOUBLE({{}})) < {_INFINITY})".format,
    "Transform": "TRANSFORM({}, {})".format,
    "list_product": "AGGREGATE({}, 1D, (product, factor) -> product * factor)".format,
    # These are left only for whole numbers, or for a few values.
    "fsum": "SUM({})".format,
    "favg": "AVG({})".format,
}


class Spark(Dialect):
    """The dialect of Spark SQL."""

    engine = "Spark"

    def check_component(self, inputs: QueryInputs) -> None:
        for name in inputs.columns:
            if "\n" in name:
                raise untranslatable(f"the line break in the column name {name!r}")
        read = (
            *inputs.expressions.values(),
            *inputs.conditions,
            *inputs.slice_expressions.values(),
            inputs.label,
        )
        for expression in filter(None, read):
            _TypeChecker(expression, inputs).check()
        for operation in inputs.component.operations:
            _check_formula(operation.formula)

    def check_composite(self, evaluation: Evaluation) -> None:
        _check_formula(evaluation.plan.formula)

    def exact_steps(self, evaluation: Evaluation, component: Component) -> int:
        """All of them. Spark has no compensated sum, and its plain one drifts with the number of rows."""
        require_resolution(evaluation, component)
        return len(component.operations)

    def exact_adder(self, *addends: Floats) -> Adder:
        return DecimalAdder.exact_for(*addends)

    def translated(self, body: Lines) -> Lines:
        return in_spark(on_one_line(body)).split("\n")

    def finished(self, query: str) -> str:
        # Spark puts a setting or an environment variable in its place, even within quotes.
        if "${" in query:
            raise untranslatable("the characters ${ in a name, a path or a text")
        return query


def _check_formula(text: str | None) -> None:
    if text:
        _TypeChecker(parse(text, "formula"), None).check()
