//! The prefixes that tell the models' layers apart: none, `Critic`, `Critic_2` and so on.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

thread_local! {
    /// The prefixes of the models that this thread has tracked.
    static TAKEN: RefCell<Vec<Weak<str>>> = RefCell::default();
}

/// The start of the paths of a model's layers. It is taken for as long as a clone lives.
#[derive(Clone, Debug)]
pub(crate) struct Prefix(Arc<str>);

impl Prefix {
    pub fn take<M>() -> Self {
        let path = std::any::type_name::<M>().split('<').next();
        let kind = path.and_then(|path| path.rsplit("::").next());
        let kind = kind
            .unwrap_or_default()
            .trim_matches(|it: char| !it.is_alphanumeric());
        TAKEN.with_borrow_mut(|taken| {
            taken.retain(|known| known.strong_count() > 0);
            let is_free =
                |text: &String| !taken.iter().flat_map(Weak::upgrade).any(|it| *it == **text);
            let numbered = (2..).map(|number| format!("{kind}_{number}"));
            let mut texts = [String::new(), kind.to_owned()].into_iter().chain(numbered);
            let text = Arc::from(texts.find(is_free).unwrap_or_default());
            taken.push(Arc::downgrade(&text));
            Self(text)
        })
    }

    pub fn before(&self, path: &str) -> String {
        match self.0.is_empty() {
            true => path.to_owned(),
            false => format!("{}.{path}", self.0),
        }
    }
}
