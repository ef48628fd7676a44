"""Fits one of the SDK's GraphQL requests to an older server, as its own service would."""

from typing import Any

import graphql
from graphql import REMOVE, Visitor

from ranklog._backends.wandb_questions import Query

_MOST_TOKENS = 20_000


def fitted(query: Query) -> str:
    if not (query.omit_variables or query.omit_fragments or query.omit_fields or query.rename_fields):
        return query.text
    document = graphql.visit(graphql.parse(query.text, max_tokens=_MOST_TOKENS), _Omitting(query))
    (operation,) = graphql.separate_operations(document).values()  # with only the fragments that it still uses
    return graphql.print_ast(operation)


class _Omitting(Visitor):
    def __init__(self, query: Query) -> None:
        super().__init__()
        self._query = query

    def enter_variable_definition(self, node: Any, *_: Any) -> Any:
        return REMOVE if node.variable.name.value in self._query.omit_variables else None

    def enter_argument(self, node: Any, *_: Any) -> Any:
        is_variable = isinstance(node.value, graphql.VariableNode)
        return REMOVE if is_variable and node.value.name.value in self._query.omit_variables else None

    enter_object_field = enter_argument

    def enter_fragment_spread(self, node: Any, *_: Any) -> Any:
        return REMOVE if node.name.value in self._query.omit_fragments else None

    def enter_field(self, node: Any, *_: Any) -> Any:
        return REMOVE if node.name.value in self._query.omit_fields else None

    def leave_name(self, node: Any, place: Any, parent: Any, *_: Any) -> Any:
        if isinstance(parent, graphql.FieldNode) and place == "name" and node.value in self._query.rename_fields:
            return graphql.NameNode(value=self._query.rename_fields[node.value])
        return None

    def leave_field(self, node: Any, *_: Any) -> Any:
        return REMOVE if node.selection_set and not node.selection_set.selections else None

    leave_inline_fragment = leave_field
