"""Writes rustdoc's types as text that stays the same when a change is invisible to users.

The names of arguments are left out, generic parameters are numbered, bounds are sorted into a
`where` clause, and `Self` is spelt out.
"""

from collections.abc import Callable, Iterable

from workspace import Json


def brackets(parts: Iterable[str]) -> str:
    text = ", ".join(parts)
    return f"<{text}>" if text else ""


class Printer:
    """Prints the types inside one item, whose generic parameters it remembers."""

    def __init__(self, name_of: Callable[[int], str]) -> None:
        self.name_of = name_of
        self.parameters: dict[str, str] = {}
        self.self_type = "Self"

    def nested(self) -> "Printer":
        """A printer for a member, which can add generic parameters of its own."""
        printer = Printer(self.name_of)
        printer.parameters, printer.self_type = dict(self.parameters), self.self_type
        return printer

    def parameter(self, name: str) -> str:
        return self.self_type if name == "Self" else self.parameters.get(name, name)

    def declare(self, parameters: Json) -> list[Json]:
        """Numbers the parameters, but for those that stand for an `impl Trait` argument."""
        named = [
            p for p in parameters if not p["kind"].get("type", {}).get("is_synthetic")
        ]
        for parameter in named:
            prefix = "'l" if "lifetime" in parameter["kind"] else "T"
            self.parameters[parameter["name"]] = f"{prefix}{len(self.parameters) + 1}"
        return named

    def generics(self, generics: Json) -> tuple[str, str]:
        """Declares the parameters, and returns their list and their `where` clause."""
        names: list[str] = []
        clauses: set[str] = set()
        for parameter in self.declare(generics["params"]):
            name = declaration = self.parameter(parameter["name"])
            match parameter["kind"]:
                case {"lifetime": {"outlives": longer}}:
                    clauses |= {f"{name}: {self.parameter(other)}" for other in longer}
                case {"type": {"bounds": bounds, "default": default}}:
                    clauses |= {f"{name}: {self.bound(bound)}" for bound in bounds}
                    declaration += f" = {self.type(default)}" if default else ""
                case {"const": {"type": type}}:
                    declaration = f"const {name}: {self.type(type)}"
            names.append(declaration)
        for predicate in generics["where_predicates"]:
            match predicate:
                case {"bound_predicate": {"type": {"resolved_path": {"args": None}}}}:
                    # A bound on a concrete type, as serde's derive writes, always holds.
                    pass
                case {"bound_predicate": inner}:
                    self.declare(inner["generic_params"])
                    subject = self.type(inner["type"])
                    clauses |= {f"{subject}: {self.bound(b)}" for b in inner["bounds"]}
                case {"lifetime_predicate": {"lifetime": name, "outlives": longer}}:
                    subject = self.parameter(name)
                    clauses |= {
                        f"{subject}: {self.parameter(other)}" for other in longer
                    }
                case _:
                    raise unknown(predicate)
        return brackets(
            names
        ), f" where {', '.join(sorted(clauses))}" if clauses else ""

    def bounds(self, bounds: Json) -> str:
        return " + ".join(sorted(map(self.bound, bounds)))

    def bound(self, bound: Json) -> str:
        match bound:
            case {"trait_bound": inner}:
                return ("?" if inner["modifier"] == "maybe" else "") + self.trait(inner)
            case {"outlives": lifetime}:
                return self.parameter(lifetime)
            case {"use": captured}:
                names = (self.parameter(*entry.values()) for entry in captured)
                return f"use<{', '.join(names)}>"
        raise unknown(bound)

    def trait(self, bound: Json) -> str:
        printer = self.nested()
        declared = printer.declare(bound["generic_params"])
        lifetimes = brackets(printer.parameter(p["name"]) for p in declared)
        return (f"for{lifetimes} " if lifetimes else "") + printer.path(bound["trait"])

    def path(self, path: Json) -> str:
        return self.name_of(path["id"]) + self.arguments(path["args"])

    def arguments(self, arguments: Json) -> str:
        match arguments:
            case None:
                return ""
            case {"parenthesized": {"inputs": inputs, "output": output}}:
                return self.call(map(self.type, inputs), output)
            case {"angle_bracketed": {"args": plain, "constraints": constraints}}:
                # `Guard` and `Guard<'_>` are the same type.
                written = [self.argument(a) for a in plain if a != {"lifetime": "'_"}]
                return brackets(written + sorted(map(self.constraint, constraints)))
        raise unknown(arguments)

    def argument(self, argument: Json) -> str:
        match argument:
            case {"lifetime": lifetime}:
                return self.parameter(lifetime)
            case {"type": type}:
                return self.type(type)
            case {"const": constant} | {"constant": constant}:
                return self.parameter(constant["expr"])
        raise unknown(argument)

    def constraint(self, constraint: Json) -> str:
        name, binding = constraint["name"], constraint["binding"]
        if "equality" in binding:
            return f"{name} = {self.argument(binding['equality'])}"
        return f"{name}: {self.bounds(binding['constraint'])}"

    def call(self, inputs: Iterable[str], output: Json) -> str:
        returns = output not in (None, {"tuple": []})
        return f"({', '.join(inputs)})" + (
            f" -> {self.type(output)}" if returns else ""
        )

    def function(self, function: Json) -> str:
        printer, header = self.nested(), function["header"]
        printer.declare(function.get("generic_params", []))
        names, clause = ("", "")
        if "generics" in function:
            names, clause = printer.generics(function["generics"])
        inputs = (
            ("self: " if name == "self" else "") + printer.type(type)
            for name, type in function["sig"]["inputs"]
        )
        words = [word for word in ("async", "unsafe") if header[f"is_{word}"]]
        if header["abi"] != "Rust":
            words.append(f'extern "{next(iter(header["abi"]))}"')
        call = printer.call(inputs, function["sig"]["output"])
        return " ".join([*words, f"fn{names}{call}{clause}"])

    def type(self, type: Json) -> str:
        match type:
            case {"resolved_path": path}:
                return self.path(path)
            case {"generic": name} | {"primitive": name}:
                return self.parameter(name)
            case {"tuple": parts}:
                return f"({', '.join(map(self.type, parts))}{',' * (len(parts) == 1)})"
            case {"slice": element}:
                return f"[{self.type(element)}]"
            case {"array": {"type": element, "len": length}}:
                return f"[{self.type(element)}; {self.parameter(length)}]"
            case {"borrowed_ref": inner}:
                is_named = inner["lifetime"] not in (None, "'_")
                lifetime = f"{self.parameter(inner['lifetime'])} " if is_named else ""
                return f"&{lifetime}{'mut ' * inner['is_mutable']}{self.type(inner['type'])}"
            case {"raw_pointer": inner}:
                return f"*{'mut' if inner['is_mutable'] else 'const'} {self.type(inner['type'])}"
            case {"impl_trait": bounds}:
                return f"impl {self.bounds(bounds)}"
            case {"dyn_trait": {"traits": traits, "lifetime": lifetime}}:
                outlives = [self.parameter(lifetime)] if lifetime else []
                return "dyn " + " + ".join(sorted(map(self.trait, traits)) + outlives)
            case {"function_pointer": function}:
                return self.function(function)
            case {"qualified_path": inner}:
                name = inner["name"] + self.arguments(inner["args"])
                return f"{self.type(inner['self_type'])}::{name}"
        raise unknown(type)


def unknown(json: Json) -> ValueError:
    return ValueError(
        f"tests/api/signatures.py can't read this part of rustdoc's JSON: {json}"
    )
