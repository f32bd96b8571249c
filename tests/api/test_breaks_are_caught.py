"""The API check runs on two versions of a small workspace, which has a module for each case."""

import tempfile
import unittest
from pathlib import Path

from facts import Fact, breaks
from listing import Listing
from workspace import Workspace

TYPE = "pub struct A(u8);"
SEALED = "mod seal { pub trait Seal {} } pub trait T: seal::Seal"
UNNAMED = (
    "pub fn f() -> inner::A { inner::A } mod inner { pub struct A; impl A { %s } }"
)
METHOD = '#[path = "more.rs"] mod more;'
GATE = '#[cfg(feature = "kept")]'

# Each case has the code before, the code after, and words that the report must contain.
BREAKS = {
    "removed": ("pub fn f() {}", "", "f: fn()"),
    "made_private": ("pub fn f() {}", "pub(crate) fn f() {}", "f: fn()"),
    "made_hidden": ("pub fn f() {}", "#[doc(hidden)] pub fn f() {}", "f: fn()"),
    "argument": ("pub fn f(_: u32) {}", "pub fn f(_: u64) {}", "fn(u64)"),
    "result": (
        "pub fn f() -> u8 { 0 }",
        "pub fn f() -> Option<u8> { None }",
        "Option<u8>",
    ),
    "bound": ("pub fn f<T>(_: T) {}", "pub fn f<T: Send>(_: T) {}", "T1: Send"),
    "closure": ("pub fn f(_: impl FnOnce()) {}", "pub fn f(_: impl Fn()) {}", "FnOnce"),
    "lifetime": ("pub fn f(_: &str) {}", "pub fn f(_: &'static str) {}", "'static"),
    "made_unsafe": ("pub fn f() {}", "pub unsafe fn f() {}", "unsafe fn"),
    "not_const": ("pub const fn f() {}", "pub fn f() {}", "constant"),
    "constant": ("pub const C: u8 = 0;", "pub const C: i8 = 0;", "const u8"),
    "alias": ("pub type A = u8;", "pub type A = i8;", "= u8"),
    "receiver": (
        TYPE + "impl A { pub fn f(&self) {} }",
        TYPE + "impl A { pub fn f(&mut self) {} }",
        "&mut",
    ),
    "field_type": (
        "pub struct A { pub a: u8 }",
        "pub struct A { pub a: i8 }",
        "field u8",
    ),
    "new_field": (
        "pub struct A { pub a: u8 }",
        "pub struct A { pub a: u8, pub b: u8 }",
        "{a}",
    ),
    "private_field": (
        "pub struct A { pub a: u8 }",
        "pub struct A { pub a: u8, b: u8 }",
        "{a}",
    ),
    "closed": ("pub struct A;", "#[non_exhaustive] pub struct A;", "exactly"),
    "new_variant": ("pub enum E { A }", "pub enum E { A, B }", "{A, B}"),
    "hidden_variant": ("pub enum E { A }", "pub enum E { A, #[doc(hidden)] B }", "{A}"),
    "variant_order": ("pub enum E { A, B }", "pub enum E { B, A }", "{B, A}"),
    "variant_field": (
        "#[non_exhaustive] pub enum E { A { a: u8 } }",
        "#[non_exhaustive] pub enum E { A { a: u8, b: u8 } }",
        "{a, b}",
    ),
    "derive": ("#[derive(Clone)]" + TYPE, TYPE, "impl Clone"),
    "conversion": (
        TYPE + "impl From<A> for u8 { fn from(_: A) -> u8 { 0 } }",
        TYPE,
        "for u8",
    ),
    "send": (TYPE, "pub struct A(std::rc::Rc<u8>);", "impl Send"),
    "sync": (TYPE, "pub struct A(std::cell::Cell<u8>);", "impl Sync"),
    "unwind": (TYPE, "pub struct A(Box<dyn Send + Sync>);", "impl UnwindSafe"),
    "required": ("pub trait T {}", "pub trait T { fn f(&self); }", "requires f"),
    "required_hidden": (
        "pub trait T {}",
        "pub trait T { #[doc(hidden)] fn f(&self); }",
        "requires",
    ),
    "lost_default": (
        "pub trait T { fn f() {} }",
        "pub trait T { fn f(); }",
        "requires f",
    ),
    "parent": ("pub trait T {}", "pub trait T: Send {}", "trait: Send"),
    "not_dyn": ("pub trait T {}", "pub trait T { fn f<X>(&self) {} }", "dyn"),
    "blanket": ("pub trait T {} impl<X> T for Box<X> {}", "pub trait T {}", "for Box"),
    "export": (TYPE + "pub use A as B;", TYPE, "B: is"),
    "forked": (TYPE + "pub use A as B;", TYPE + "pub struct B(u8);", "B: is"),
    "unnamed": (UNNAMED % "pub fn g(&self) {}", UNNAMED % "", "_::A::g"),
    "gated": ("pub fn f() {}", GATE + "pub fn f() {}", "[with kept]"),
    "gated_module": (TYPE + METHOD, TYPE + GATE + METHOD, "[with kept]"),
}

USES_A = "pub fn f(_: A) {}"
MOVED = "#[derive(Clone)] pub struct A { pub a: u8 } impl A { pub fn new() -> Self { todo!() } }"
COMPATIBLE = {
    "added": ("pub fn f() {}", "pub const fn f() {} pub fn g() {}"),
    "moved": (MOVED + USES_A, f"mod inner {{ {MOVED} }} pub use inner::A; {USES_A}"),
    "glob": (MOVED + USES_A, f"mod inner {{ {MOVED} }} pub use inner::*; {USES_A}"),
    "other_crate": (MOVED + USES_A, f"pub use below::A; {USES_A}"),
    "renamed": (TYPE + USES_A, "pub struct B(u8); pub use B as A; pub fn f(_: B) {}"),
    "shorter_path": (
        f"pub mod deep {{ {TYPE} {USES_A} }}",
        f"pub mod deep {{ {TYPE} {USES_A} }} pub use deep::A;",
    ),
    "respelt": (
        "pub fn f<'a, T: Send + Sync>(one: &'a T) {}",
        "pub fn f<'b, U>(two: &'b U) where U: Sync + Send {}",
    ),
    "idle_bound": (
        TYPE + "impl Drop for A where A: Send { fn drop(&mut self) {} }",
        TYPE + "impl Drop for A { fn drop(&mut self) {} }",
    ),
    "self_type": (
        TYPE + "impl A { pub fn f(_: A) {} }",
        TYPE + "impl A { pub fn f(_: Self) {} }",
    ),
    "hidden": (
        "#[doc(hidden)] pub fn f() {} #[doc(hidden)] pub mod m { pub fn g() {} }",
        "",
    ),
    "private": (
        TYPE + "impl A { fn f() {} } trait T {} impl T for A {}",
        "pub struct A(i8);",
    ),
    "open_struct": (
        "#[non_exhaustive] pub struct A { pub a: u8 }",
        "#[non_exhaustive] pub struct A { pub b: u8, pub a: u8 }",
    ),
    "open_enum": (
        "#[non_exhaustive] pub enum E { A }",
        "#[non_exhaustive] pub enum E { A, B }",
    ),
    "defaults": (
        "pub trait T { fn f(&self); }",
        "pub trait T { fn f(&self) {} fn g(&self) {} }",
    ),
    "sealed": (SEALED + "{}", SEALED + "{ fn f(&self); }"),
    "ungated": (GATE + "pub fn f() {}", "pub fn f() {}"),
}


def facts(version, features, released):
    cases = BREAKS | COMPATIBLE
    package = '[package]\nname = "%s"\nversion = "1.0.0"\nedition = "2024"\n'
    files = {
        "Cargo.toml": package % "top"
        + f'[workspace]\n[dependencies]\nbelow.path = "below"\n[features]\n{features}',
        "src/lib.rs": "\n".join(
            f"pub mod {n} {{ {c[version]} }}" for n, c in cases.items()
        ),
        "src/gated_module/more.rs": "impl super::A { pub fn f() {} }",
        "below/Cargo.toml": package % "below",
        "below/src/lib.rs": f"mod inner {{ {MOVED} }} pub use inner::A;"
        if version
        else "",
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("#![allow(warnings)]\n" * name.endswith(".rs") + text)
        return Listing(Workspace(Path(folder)), released).facts()


class BreaksAreCaught(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        before = facts(
            0,
            'default = ["kept", "demoted"]\nkept = []\ndemoted = []\ngone = []',
            set(),
        )
        cls.released = {Fact.parse(str(fact)) for fact in before}
        after = facts(
            1, 'default = ["kept"]\nkept = []\ndemoted = []\nnew = []', cls.released
        )
        cls.found = breaks(cls.released, after)
        cls.unchanged = breaks(cls.released, before)

    def report(self, case):
        subjects = (f"top::{case}::", "_::") if case == "unnamed" else f"top::{case}::"
        return "\n".join(text for text in self.found if text[6:].startswith(subjects))

    def test_each_break_is_reported(self):
        for case, (_, _, words) in BREAKS.items():
            with self.subTest(case):
                self.assertIn(words, self.report(case))

    def test_compatible_changes_pass(self):
        for case in COMPATIBLE:
            with self.subTest(case):
                self.assertEqual(self.report(case), "")

    def test_an_unchanged_api_passes(self):
        self.assertEqual(self.unchanged, [])

    def test_lost_features_are_reported(self):
        lost = [
            text.split("\n")[0] for text in self.found if text.startswith("lost  top: ")
        ]
        expected = ["top: feature default enables demoted", "top: feature gone"]
        self.assertEqual(lost, [f"lost  {fact}" for fact in expected])
