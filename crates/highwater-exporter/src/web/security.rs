//! The policy in force. It is read again when its files change, so that certificates and passwords
//! can be replaced without a restart.

use super::config::{Files, Policy};
use super::tls::Tls;
use crate::error::Error;
use parking_lot::Mutex;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The files are checked for changes at most this often.
const RECHECK: Duration = Duration::from_secs(1);

pub struct Security {
    path: Option<PathBuf>,
    loaded: Mutex<Loaded>,
}

struct Loaded {
    policy: Arc<Policy>,
    files: Files,
    checked_at: Instant,
}

impl Security {
    /// Without a file, the server speaks plain HTTP to anyone.
    pub fn load(path: Option<&Path>) -> Result<Self, Error> {
        let mut files = Files::default();
        let mut policy = Policy::default();
        let mut absolute = None;
        if let Some(path) = path {
            let error = |reason| Error::WebConfig {
                path: path.to_owned(),
                reason,
            };
            // A trainer may change its working directory later.
            let path = std::path::absolute(path).map_err(|cause| error(cause.to_string()))?;
            policy = Policy::load(&path, &mut files).map_err(error)?;
            log_policy(&policy);
            absolute = Some(path);
        }
        Ok(Self {
            path: absolute,
            loaded: Mutex::new(Loaded {
                policy: Arc::new(policy),
                files,
                checked_at: Instant::now(),
            }),
        })
    }

    pub fn is_configured(&self) -> bool {
        self.path.is_some()
    }

    pub fn current(&self) -> Arc<Policy> {
        let mut loaded = self.loaded.lock();
        if let Some(path) = &self.path
            && loaded.checked_at.elapsed() >= RECHECK
        {
            loaded.checked_at = Instant::now();
            if loaded.files.have_changed()
                && let Err(reason) = loaded.reload(path)
            {
                tracing::warn!(
                    ?path,
                    reason,
                    "the web configuration changed, but the last good one stays in force"
                );
            }
        }
        loaded.policy.clone()
    }
}

impl Loaded {
    fn reload(&mut self, path: &Path) -> Result<(), String> {
        self.files = Files::default();
        let next = Policy::load(path, &mut self.files)?;
        // A file that is half written looks just like one that asks for less protection.
        let (before, after) = (self.policy.protections(), next.protections());
        if let Some(key) = before.iter().find(|key| !after.contains(key)) {
            return Err(format!("dropping {key} takes a restart"));
        }
        log_policy(&next);
        self.policy = Arc::new(next);
        Ok(())
    }
}

fn log_policy(policy: &Policy) {
    tracing::info!(
        tls = policy.tls.is_some(),
        client_certificates = policy.tls.as_ref().is_some_and(Tls::requires_certificate),
        passwords = policy.users.is_some(),
        rate_limit = policy.rate_limit.is_some(),
        "read the web configuration"
    );
    for notice in &policy.notices {
        tracing::warn!("in the web configuration, {notice}");
    }
}
