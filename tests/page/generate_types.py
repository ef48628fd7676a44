"""Prints daemon.d.ts, the page's types for the daemon's structs. `make page-types` saves it."""

import json

from msgspec import inspect

from ranklog._contract.time_use import Report
from ranklog_sidecar.read.curves import Curve
from ranklog_sidecar.read.heat import Heat
from ranklog_sidecar.read.system import Machines
from ranklog_sidecar.serve.web.console import ConsolePage
from ranklog_sidecar.serve.web.table import Table
from ranklog_sidecar.serve.web.views import Brief, Gallery, Overview

REPLIES = Overview, Brief, Gallery, ConsolePage, Table, Curve, Heat, Machines, Report
RENAMED = {"Blob": "StoredBlob", "Group": "TableGroup", "Table": "RunsTable", "Report": "TimeReport"}
# JSON has no NaN, so these numbers may come as text. routes.d.ts has the types.
WIDENED = {
    "Curve.rows": "Point[]",
    "Curve.smoothed": "Point[]",
    "Curve.ranks": "Partial<Record<number, Point[]>>",
    "Curve.superseded": "Point[][]",
    "Heat.hosts": "[string, HeatRank[]][]",
    "Key.value": "Value",
}
PLAIN = {
    inspect.AnyType: "Json",
    inspect.BoolType: "boolean",
    inspect.FloatType: "number",
    inspect.IntType: "number",
    inspect.NoneType: "null",
    inspect.StrType: "string",
}

interfaces = {}


def spell(kind):
    match kind:
        case inspect.StructType():
            return declare(kind)
        case inspect.UnionType():
            return " | ".join(dict.fromkeys(map(spell, kind.types)))
        case inspect.LiteralType():
            return " | ".join(map(json.dumps, kind.values))
        case inspect.CollectionType():
            return f"({spell(kind.item_type)})[]"
        case inspect.TupleType():
            return f"[{', '.join(map(spell, kind.item_types))}]"
        case inspect.NamedTupleType():
            return f"[{', '.join(f'{field.name}: {spell(field.type)}' for field in kind.fields)}]"
        case inspect.DictType():
            return f"Record<{spell(kind.key_type)}, {spell(kind.value_type)}>"
    return PLAIN[type(kind)]


def declare(struct):
    name = RENAMED.get(struct.cls.__name__, struct.cls.__name__)
    if name not in interfaces:
        fields = [f"{each.name}: {WIDENED.get(f'{name}.{each.name}') or spell(each.type)};" for each in struct.fields]
        interfaces[name] = f"interface {name} {{\n{' '.join(fields)} }}"
    return name


if __name__ == "__main__":
    for reply in inspect.multi_type_info(REPLIES):
        declare(reply)
    print("// Generated from the daemon's structs by `make page-types`.", *interfaces.values(), sep="\n\n")
