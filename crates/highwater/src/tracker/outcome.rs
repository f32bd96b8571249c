//! What a job returns, and whether an error says that memory ran out.

use crate::region::error_text::ErrorText;
use highwater_runtime::uncounted;
use std::convert::Infallible;
use std::fmt::{Debug, Display};

/// What the closure of [`run`](crate::run) may return: `()`, or a `Result`.
#[diagnostic::on_unimplemented(
    message = "a job must return `()`, or a `Result` whose error is `Display` and `Debug`"
)]
pub trait Outcome {
    /// The error with which the job has failed, if it has.
    fn error(&self) -> Option<&(impl Display + Debug)>;
}

impl Outcome for () {
    fn error(&self) -> Option<&(impl Display + Debug)> {
        None::<&Infallible>
    }
}

impl<T, E: Display + Debug> Outcome for Result<T, E> {
    fn error(&self) -> Option<&(impl Display + Debug)> {
        self.as_ref().err()
    }
}

/// Whether `error` says that memory ran out, on a GPU or on the host. It goes by the error's text,
/// so it works for each framework's type, also inside a wrapper such as `anyhow::Error`.
///
/// ```
/// let mut batch = 1_usize << 62;
/// loop {
///     match highwater::step(|| Vec::<u8>::new().try_reserve(batch)) {
///         Err(error) if highwater::is_out_of_memory(&error) => batch /= 1 << 20,
///         outcome => break outcome?,
///     }
/// }
/// assert!(batch < 1 << 62);
/// assert!(!highwater::is_out_of_memory(&"seven".parse::<u32>().unwrap_err()));
/// # Ok::<(), std::collections::TryReserveError>(())
/// ```
pub fn is_out_of_memory(error: &(impl Display + Debug + ?Sized)) -> bool {
    uncounted(|| ErrorText::of_error(&error, &error).refusal.is_some())
}
