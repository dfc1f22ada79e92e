"""Choose rows of an events table, and refuse a choice that the columns' types would distort."""

import ast
import re
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ._table import TRUTH, as_text, column_name

Selection = str | Mapping[str, Any] | None

# Quoted text, a column in backticks, or one of the operators that pandas reads as "and" and "or".
_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`|[&|]""")


def selected(table: pd.DataFrame, select: Selection) -> np.ndarray:
    """A mask of the rows that `select` asks for."""
    mask = np.ones(len(table), bool)
    if select is None:
        return mask
    try:
        if isinstance(select, str):
            mask = _Query(table).mask(select)
        else:
            for name, values in select.items():
                column = table[column_name(name)]
                wanted = values if pd.api.types.is_list_like(values) else [values]
                mask &= column.isin([_like(value, column) for value in wanted]).to_numpy(bool)
    except (KeyError, NameError, SyntaxError, TypeError, AttributeError, ValueError) as error:
        raise ValueError(
            f"select={select!r} failed ({error}). Pass {{column: values}} or a query such as "
            f"'onset < 600', with the columns {list(table.columns)}."
        ) from None
    if not mask.any():
        examples = {name: cells.unique()[:4].tolist() for name, cells in table.items()}
        raise ValueError(f"select={select!r} keeps no event. The columns start with {examples}.")
    return mask


def _is_text(column: pd.Series) -> bool:
    return column.dtype.kind == "O"


def _like(value: object, column: pd.Series) -> object:
    """`value` in the type of `column`, since a number never equals text."""
    if _is_text(column) and isinstance(value, Real | np.bool_):
        cells = column.dropna().drop_duplicates()
        numbers = pd.to_numeric(cells, errors="coerce")
        equal = cells[(numbers == value) | (cells.str.lower().map(TRUTH) == value)].tolist()
        if len(equal) > 1 or any(re.match(r"0\d", cell) for cell in equal):
            raise ValueError(
                f"the number {value!r} keeps no event, as {column.name} is text such as {equal}: "
                "write the id in quotes"
            )
        return equal[0] if equal else as_text(value)
    if column.dtype.kind in "biuf" and isinstance(value, str):
        number = TRUTH.get(value.lower(), pd.to_numeric(value, errors="coerce"))
        return value if pd.isna(number) else np.asarray(number).item()
    return value


class _Query(ast.NodeTransformer):
    """Rewrites a query for ``DataFrame.eval``, so that each comparison is between like types."""

    def __init__(self, table: pd.DataFrame) -> None:
        # With pandas' own missing value, "code != 3" would be neither true nor false.
        nullable = [
            name for name in table if table[name].dtype.kind in "biu" and table[name].hasnans
        ]
        self.table = table.astype(dict.fromkeys(nullable, float))
        self.aliases = {name: f"_{number}" for number, name in enumerate(table)}

    def mask(self, query: str) -> np.ndarray:
        def plain(token: re.Match[str]) -> str:
            if token[0].startswith("`"):
                return self.aliases[column_name(token[0].strip("`"))]
            return {"&": " and ", "|": " or "}.get(token[0], token[0])

        tree = ast.parse(_TOKEN.sub(plain, query).strip(), mode="eval").body
        rewritten = ast.unparse(self._condition(self.visit(tree)))
        result = self.table.rename(columns=self.aliases).eval(rewritten, engine="python")
        if not isinstance(result, pd.Series) or pd.api.types.infer_dtype(result) != "boolean":
            raise ValueError("it is not true or false for each row")
        return result.eq(True).fillna(False).to_numpy(bool)

    def _column(self, node: ast.expr) -> pd.Series | None:
        is_column = isinstance(node, ast.Name) and node.id in self.aliases.values()
        return self.table.iloc[:, int(ast.unparse(node)[1:])] if is_column else None

    def _condition(self, node: ast.expr) -> ast.expr:
        """A column that stands alone means the rows in which it is 1, or true."""
        if (column := self._column(node)) is None:
            return node
        if _is_text(column) or not column.dropna().isin([0, 1]).all():
            raise ValueError(
                f"{column.name} holds {column.unique()[:4].tolist()}, not only 0 and 1: compare "
                "it with a value"
            )
        return ast.Compare(node, [ast.Eq()], [ast.Constant(1)])

    def visit_Name(self, node: ast.expr) -> ast.AST:
        alias = self.aliases.get(column_name(ast.unparse(node)))
        return self.generic_visit(node) if alias is None else ast.Name(alias, ast.Load())

    visit_Attribute = visit_Name  # PsychoPy and E-Prime name columns like stim.started

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Attribute) and node.func.attr == "isin" and node.args:
            return self.visit(ast.Compare(node.func.value, [ast.In()], node.args[:1]))
        return self.generic_visit(node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        return ast.BoolOp(node.op, [self._condition(self.visit(part)) for part in node.values])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        operand = self.visit(node.operand)
        if not isinstance(node.op, ast.Not | ast.Invert):
            return ast.UnaryOp(node.op, operand)
        if self._column(operand) is not None:  # a missing value is neither 0 nor 1
            self._condition(operand)
            return ast.Compare(operand, [ast.Eq()], [ast.Constant(0)])
        return ast.UnaryOp(node.op, operand)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        sides = [self.visit(side) for side in (node.left, *node.comparators)]
        columns = [column for side in sides if (column := self._column(side)) is not None]
        if len({_is_text(column) for column in columns}) > 1:
            raise ValueError(f"of {[column.name for column in columns]}, only some are text")
        ordering = any(isinstance(op, ast.Lt | ast.LtE | ast.Gt | ast.GtE) for op in node.ops)
        # Numbers are not made text for an ordering, in which "9" would come after "10".
        if columns and not (ordering and _is_text(columns[0])):
            sides = [self._converted(side, columns[0]) for side in sides]
        return ast.Compare(sides[0], node.ops, sides[1:])

    def _converted(self, node: ast.expr, column: pd.Series) -> ast.expr:
        if isinstance(node, ast.List | ast.Tuple | ast.Set):
            return ast.List([self._converted(item, column) for item in node.elts], ast.Load())
        if isinstance(getattr(node, "operand", node), ast.Constant):  # -1 is a minus and a 1
            return ast.parse(repr(_like(ast.literal_eval(node), column)), mode="eval").body
        return node
