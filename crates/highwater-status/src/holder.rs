//! What keeps memory alive.

use crate::macros::records;

records! {
    /// A variable that keeps memory alive.
    pub struct Holder {
        /// The way to it in the code's own names, such as `self.cache[…]`. It shows no key and no
        /// value. It is absent where a language can't tell names.
        pub path: Option<String>,
        /// The user's code that stores into it, as `path:line`.
        pub source: Option<String>,
    }
}
