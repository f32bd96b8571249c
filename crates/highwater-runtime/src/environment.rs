//! Environment variables, read as people really write them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::str::FromStr;

type Lookup<'a> = Box<dyn Fn(&str) -> Option<OsString> + 'a>;

/// Reads environment variables, and collects a complaint for each value that it has to ignore.
pub struct Environment<'a> {
    lookup: Lookup<'a>,
    /// One sentence for each bad value, with the variable's name and the cure.
    pub complaints: Vec<String>,
}

impl<'a> Environment<'a> {
    /// The variables of this process.
    pub fn of_process() -> Self {
        Self::new(|name| std::env::var_os(name))
    }

    /// The variables that `lookup` gives.
    pub fn new(lookup: impl Fn(&str) -> Option<OsString> + 'a) -> Self {
        Self {
            lookup: Box::new(lookup),
            complaints: Vec::new(),
        }
    }

    /// The value, trimmed, because env files bring carriage returns along. Empty means unset.
    pub fn text(&self, name: &str) -> Option<String> {
        let text = (self.lookup)(name)?.to_string_lossy().trim().to_owned();
        (!text.is_empty()).then_some(text)
    }

    /// The value as a path. One that isn't UTF-8 is taken as it is.
    ///
    /// Docker's env files and systemd's units pass on what a shell would have replaced, so quotes
    /// around the value are removed, and a leading `~` stands for the home directory.
    pub fn path(&self, name: &str) -> Option<PathBuf> {
        if let Err(raw) = (self.lookup)(name)?.into_string() {
            return Some(raw.into());
        }
        let text = self.text(name)?;
        let unquote = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
        let path = Path::new(unquote('"').or(unquote('\'')).unwrap_or(&text));
        let in_home = path.strip_prefix("~").ok().and_then(|rest| {
            let home = self.text("HOME").map(PathBuf::from);
            let mut path = home.or_else(std::env::home_dir)?;
            path.extend(rest);
            Some(path)
        });
        in_home.or_else(|| (path != "").then(|| path.to_owned()))
    }

    /// The first of these variables that holds a whole number.
    pub fn number<T: FromStr>(&mut self, names: &[&str]) -> Option<T> {
        names.iter().find_map(|name| {
            let text = self.text(name)?;
            let complaint = || format!("{name}={text:?} is ignored: write a whole number, from 0");
            text.parse()
                .inspect_err(|_| self.complaints.push(complaint()))
                .ok()
        })
    }

    /// Whether the variable is set to a word that means "on".
    pub fn switch(&mut self, name: &str) -> bool {
        let Some(text) = self.text(name) else {
            return false;
        };
        match text.to_ascii_lowercase().as_str() {
            "1" | "true" | "yes" | "on" => true,
            "0" | "false" | "no" | "off" => false,
            _ => {
                let complaint = format!("{name}={text:?} is ignored: write 1 or 0");
                self.complaints.push(complaint);
                false
            }
        }
    }
}
