//! An error or a panic, as text. Error types differ between frameworks, and text is what they share.

use crate::source::out_of_memory::{Refusal, recognize};
use highwater_status::ExitReason;
use std::any::Any;
use std::fmt::{Debug, Display};

const MAX_MESSAGE_BYTES: usize = 1000;

#[derive(Clone, Debug, Default)]
pub(crate) struct ErrorText {
    pub reason: ExitReason,
    /// The first line.
    pub message: Option<String>,
    /// Set if the text says that memory ran out.
    pub refusal: Option<Refusal>,
    pub is_panic: bool,
    /// `Display` and `Debug`: a wrapper shows the error inside it in one or the other.
    forms: [String; 2],
}

impl ErrorText {
    /// Call this uncounted: the first backtrace that is printed loads megabytes of symbols.
    pub fn of_error(display: &dyn Display, debug: &dyn Debug) -> Self {
        Self::new(
            ExitReason::Error,
            [format!("{display:#}"), format!("{debug:?}")],
        )
    }

    pub fn of_panic(payload: &(dyn Any + Send)) -> Self {
        let text = (payload.downcast_ref::<&str>().copied())
            .or_else(|| payload.downcast_ref::<String>().map(String::as_str));
        Self::new(
            ExitReason::Panic,
            [text.unwrap_or_default().to_owned(), String::new()],
        )
    }

    /// A refusal that the allocator has reported, but whose error never came by.
    pub fn of_refusal() -> Self {
        Self {
            reason: ExitReason::OutOfMemory,
            ..Self::default()
        }
    }

    /// A panic whose message can't be seen from here.
    pub fn of_unwinding() -> Self {
        Self::new(ExitReason::Panic, Default::default())
    }

    fn new(reason: ExitReason, forms: [String; 2]) -> Self {
        let refusal = recognize(&forms.join("\n"));
        let line = first_line(&forms[0]);
        Self {
            reason: refusal.map_or(reason, |_| ExitReason::OutOfMemory),
            message: Some(line[..line.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned())
                .filter(|message| !message.is_empty()),
            refusal,
            is_panic: reason == ExitReason::Panic,
            forms,
        }
    }

    /// Whether it is CUDA's word that a GPU has run out.
    pub fn is_refusal_of_cuda(&self) -> bool {
        let names_cuda = self
            .message
            .as_ref()
            .is_some_and(|line| line.contains("CUDA"));
        names_cuda && self.refusal.is_some_and(|refusal| !refusal.on_host)
    }

    /// Whether `later` is this error on its way out, and not another after this one was handled.
    pub fn leads_to(&self, later: &Self) -> bool {
        let is_quoted = |form: &String| {
            let line = first_line(form);
            !line.is_empty() && later.forms.iter().any(|text| text.contains(line))
        };
        let [size, later_size] = [self, later].map(|text| text.refusal?.bytes);
        let has_other_size = size
            .zip(later_size)
            .is_some_and(|(one, other)| one != other);
        let is_out_of_memory = |text: &Self| text.reason == ExitReason::OutOfMemory;
        (self.is_panic && later.is_panic)
            || (is_out_of_memory(self) && is_out_of_memory(later) && !has_other_size)
            || self.forms.iter().any(is_quoted)
    }
}

fn first_line(text: &str) -> &str {
    text.trim_start()
        .lines()
        .next()
        .unwrap_or_default()
        .trim_end()
}
