"""The import check runs on small made-up crates."""

import tempfile
import unittest
from pathlib import Path

from check import cycles, layer_faults
from modules import read_crate


def crate(files):
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            path = Path(folder, f"{name}.rs")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return read_crate(Path(folder, "lib.rs"))


def pair(code):
    """`a` imports `b`, so there is a cycle if `code`, which is in `b`, imports `a`."""
    return crate(
        {
            "lib": "mod a; mod b; mod c; pub use a::{A as Public, a}; pub use c::*;",
            "a": "use crate::b::B; pub struct A; pub fn a() {} pub struct Far;"
            "thread_local! { pub static LOCAL: u8 = 0; }"
            "#[macro_export] macro_rules! shout { () => {} }",
            "b": f"pub struct B; {code}",
            "c": "pub use crate::a::Far; pub struct C;",
        }
    )


class Cycles(unittest.TestCase):
    def test_every_way_to_import_counts(self):
        for code in [
            "use crate::a::A;",
            "use super::a::A as Other;",
            "use self::super::a::A;",
            "use crate::{c::C, a::{self, A}};",
            "use crate::a::{self as other}; fn f() { other::a() }",
            "use crate::a::*;",
            "use crate::Public;",
            "use crate::Far;",
            "use crate::*; fn f(_: Public) {}",
            "use crate::a; fn f() { a() }",
            "use crate::a::LOCAL;",
            "pub use crate::a::A;",
            "fn f() { use crate::a::A; }",
            "fn f() -> Vec<crate::a::A> { vec![] }",
            'fn f() { println!("{}", crate::a()); }',
            "fn f() { S { ..crate::a() } }",
            "fn f() { crate::shout!() }",
            "macro_rules! m { () => { $crate::a::a() } }",
            "mod inner { use super::super::a::A; }",
            "#[cfg(not(test))] use crate::a::A;",
            '#[cfg(any(test, feature = "x"))] use crate::a::A;',
            "#[cfg(test)] mod tests {} use crate::a::A;",
            "#[cfg(test)] const fn f() {} use crate::a::A;",
            "struct S { #[cfg(test)] x: u8, y: crate::a::A }",
            "fn f<'a>(_: &'a u8) -> [char; 2] { ['\"', '{'] } use crate::a::A;",
            'const URL: &str = "a://b\\""; use crate::a::A;',
        ]:
            with self.subTest(code):
                self.assertEqual(len(cycles(pair(code))), 1)

    def test_what_is_no_import_does_not_count(self):
        for code in [
            "",
            "use other::a::A;",
            "/// [`crate::a::A`]\n/* /* */ crate::a::A */",
            'const S: [&str; 2] = ["crate::a::A", r#"" crate::a::A"#];',
            "pub(in crate::a) fn f() {}",
            "#[cfg(test)] use crate::{a::A, c::C};",
            "#[cfg(all(test, unix))] mod tests { use crate::a::A; }",
            "#[cfg(test)] mod in_a_file;",
            "#[cfg(test)] #[inline] pub(crate) fn f<X, Y>() { crate::a() }",
            "struct S { #[cfg(test)] x: crate::a::A }",
        ]:
            with self.subTest(code):
                self.assertEqual(cycles(pair(code)), [])

    def test_a_parent_imports_its_child_only_by_using_it(self):
        for code, expected in [
            ("", 0),
            ("pub use child::Child;", 0),
            ("pub(crate) use self::child::*;", 0),
            ("pub use child::child; fn f(child: u8) -> u8 { child }", 0),
            ("use child::Child;", 1),
            ("pub use child::Child; fn f(_: Child) {}", 1),
            ("pub use child::*; fn f() { child() }", 1),
            ("fn f() { child::child() }", 1),
        ]:
            with self.subTest(code):
                files = {
                    "lib": "mod parent;",
                    "parent": f"mod child; pub struct Parent; {code}",
                    "parent/child": "use super::Parent; pub struct Child; pub fn child() {}",
                }
                self.assertEqual(len(cycles(crate(files))), expected)

    def test_the_report_names_each_import_of_the_cycle_and_no_other(self):
        files = {
            "lib": 'mod a; mod b; #[path = "other.rs"] pub mod c; mod d;',
            "a": "use crate::{b::B, d::D}; pub struct A;",
            "b/mod": "/* one\ntwo */\nuse crate::c::C; pub struct B;",
            "other": "use crate::a::A; pub struct C;",
            "d": "pub struct D;",
        }
        [report] = cycles(crate(files))
        self.assertIn("These 3 files", report)
        self.assertRegex(report, r"b/mod.rs:3 imports crate::c::C from \S*other.rs")
        self.assertNotIn("crate::d", report)


class Layers(unittest.TestCase):
    def faults(self, **changes):
        files = {
            "lib": "mod adapter; mod tracker; mod region; mod source; pub mod probe;"
            "pub use tracker::Tracker; pub fn at_the_top() {}",
            "probe": "pub use crate::source::Probe;",
            "adapter": "use crate::Tracker; pub struct Adapter;",
            "tracker": "pub use crate::source::Probe; pub struct Tracker;",
            "region": "mod scope;",
            "region/scope": changes.pop("scope", ""),
            "source": "pub struct Probe;",
        }
        return layer_faults(crate(files | changes))

    def test_a_layer_may_use_those_below_it(self):
        self.assertEqual(
            self.faults(scope="use crate::{source::Probe, probe::Probe as P};"), []
        )

    def test_a_layer_may_not_use_those_above_it(self):
        for path in [
            "crate::tracker::Tracker",
            "super::super::tracker::Tracker",
            "crate::Tracker",
            "crate::tracker::Probe",
            "crate::adapter::Adapter",
            "crate::at_the_top",
        ]:
            with self.subTest(path):
                [fault] = self.faults(scope=f"use {path};")
                self.assertIn(f"region/scope.rs:1 imports {path}", fault)

    def test_code_outside_the_layers_is_a_fault(self):
        [fault] = self.faults(probe="pub struct Stray;")
        self.assertIn("probe.rs defines items outside every layer", fault)
