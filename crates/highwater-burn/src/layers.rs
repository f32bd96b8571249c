//! The scopes that are open in a pass. A layer tells only when it begins, by using a weight, so the
//! pass moves from one path of scopes to the next.

use highwater::adapter::{scope_inside, scope_inside_at};
use highwater::{Guard, ScopeId};
use std::fmt::Display;
use std::sync::Arc;

/// Nested scopes, outermost first.
pub(crate) type Path = Arc<[ScopeId]>;

/// How many scopes two paths begin with alike.
pub(crate) fn shared_length(a: &[ScopeId], b: &[ScopeId]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// Splits `blocks.3.attn` into `blocks.3` and `attn`: a list is no layer.
fn parts(name: &str) -> Vec<&str> {
    let is_index = |dot: usize| name[dot + 1..].starts_with(|it: char| it.is_ascii_digit());
    let dots = name.match_indices('.').map(|(dot, _)| dot);
    let mut start = 0;
    let ends = dots.filter(|&dot| !is_index(dot)).chain([name.len()]);
    ends.map(|end| &name[std::mem::replace(&mut start, end + 1)..end])
        .collect()
}

fn resolve(mut parent: Option<ScopeId>, parts: &[&str]) -> impl Iterator<Item = ScopeId> {
    parts.iter().map_while(move |part| {
        parent = scope_inside(parent, part);
        parent
    })
}

/// Where the program is.
#[derive(Default)]
pub(crate) struct Layers {
    pub path: Path,
    /// For each scope of the user's that is open: its path, and the path to return to.
    by_hand: Vec<(Path, Path)>,
}

impl Layers {
    fn floor(&self) -> Vec<ScopeId> {
        self.by_hand.last().map_or(&[][..], |it| &it.0).to_vec()
    }

    /// The path for a layer of the module tree. It keeps its own name inside a scope of the user's.
    pub fn path_of_layer(&self, name: &str) -> Path {
        let mut path = self.floor();
        for scope in resolve(None, &parts(name)) {
            if !path.contains(&scope) {
                path.push(scope);
            }
        }
        path.into()
    }

    /// The path for a scope of the user's. Its name starts at the one around it, or at the root.
    pub fn enter_by_hand(&mut self, name: &str, source: &dyn Display) -> Path {
        let (mut path, parts) = (self.floor(), parts(name));
        let (last, parents) = parts.split_last().unwrap_or((&name, &[]));
        path.extend(resolve(path.last().copied(), parents));
        let way_back = path[..shared_length(&self.path, &path)].into();
        path.extend(scope_inside_at(path.last().copied(), last, source));
        self.by_hand.push_mut((path.into(), way_back)).0.clone()
    }

    /// The path after that scope.
    pub fn leave_by_hand(&mut self) -> Path {
        self.by_hand.pop().map(|it| it.1).unwrap_or_default()
    }
}

/// The scopes that are being measured. On a GPU they follow a little behind the program.
#[derive(Default)]
pub(crate) struct OpenScopes {
    path: Vec<ScopeId>,
    guards: Vec<Guard>,
}

impl OpenScopes {
    pub fn go_to(&mut self, path: &[ScopeId]) {
        let shared = shared_length(&self.path, path);
        while self.guards.len() > shared {
            self.guards.pop();
        }
        self.guards
            .extend(path[shared..].iter().map(|scope| scope.enter()));
        path.clone_into(&mut self.path);
    }
}

impl Drop for OpenScopes {
    fn drop(&mut self) {
        self.go_to(&[]);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_index_stays_with_its_list() {
        assert_eq!(
            super::parts("net.blocks.3.0.attn"),
            ["net", "blocks.3.0", "attn"]
        );
        assert_eq!(super::parts("0.fc"), ["0", "fc"]);
        assert_eq!(super::parts(""), [""]);
    }
}
