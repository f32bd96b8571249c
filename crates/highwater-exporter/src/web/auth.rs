//! Basic authentication. bcrypt is slow on purpose, so it runs on a thread of its own, and a
//! password that was right once is recognised without it.

use base64::prelude::{BASE64_STANDARD, Engine};
use highwater_runtime::spawn_background;
use hyper::header::{AUTHORIZATION, HeaderMap};
use parking_lot::Mutex;
use ring::hmac;
use ring::rand::SystemRandom;
use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, mpsc};
use tokio::sync::oneshot;

/// How many passwords may wait for bcrypt.
const MAX_WAITING: usize = 64;

/// The users who may connect. There is at least one.
pub struct Users {
    hashes: BTreeMap<String, String>,
    /// For each user, a keyed digest of the password that was last right.
    remembered: Mutex<BTreeMap<String, hmac::Tag>>,
    key: hmac::Key,
}

struct Credentials {
    user: String,
    password: Vec<u8>,
}

pub enum Verdict {
    Admitted,
    Refused,
    Busy,
}

/// Hands passwords to the thread that runs bcrypt.
pub struct PasswordChecker(mpsc::SyncSender<(Arc<Users>, Credentials, oneshot::Sender<bool>)>);

impl Users {
    /// Adds a notice for each user who can never log in.
    pub fn new(
        mut hashes: BTreeMap<String, String>,
        notices: &mut Vec<String>,
    ) -> Result<Self, String> {
        for (user, hash) in &mut hashes {
            if user.contains(':') {
                notices.push(format!(
                    "basic_auth_users: no client can send the name {user:?}; remove its colon"
                ));
            }
            // `htpasswd` ends its output with a newline.
            *hash = hash.trim().to_owned();
            let parts = hash.parse::<bcrypt::HashParts>();
            if !parts.is_ok_and(|parts| (4..=31).contains(&parts.get_cost())) {
                return Err(format!(
                    "the password of {user:?} is not a bcrypt hash; make one with \
                     `htpasswd -nBC 10 NAME`"
                ));
            }
        }
        let key = hmac::Key::generate(hmac::HMAC_SHA256, &SystemRandom::new());
        Ok(Self {
            hashes,
            remembered: Mutex::default(),
            key: key.map_err(|_| "the system gives no random numbers")?,
        })
    }

    fn is_remembered(&self, Credentials { user, password }: &Credentials) -> bool {
        let tag = self.remembered.lock().get(user).copied();
        tag.is_some_and(|tag| hmac::verify(&self.key, password, tag.as_ref()).is_ok())
    }

    fn verify(&self, Credentials { user, password }: Credentials) -> bool {
        let own = self.hashes.get(&user);
        // An unknown name takes as long as a known one, so that timing doesn't reveal names.
        let hash = own.or(self.hashes.values().next());
        let matches = hash.is_some_and(|hash| bcrypt::verify(&password, hash).unwrap_or(false));
        let is_right = matches && own.is_some();
        if is_right {
            self.remembered
                .lock()
                .insert(user, hmac::sign(&self.key, &password));
        }
        is_right
    }
}

impl PasswordChecker {
    pub fn start() -> io::Result<Self> {
        let (sender, queue) = mpsc::sync_channel(MAX_WAITING);
        let checker = Self(sender);
        spawn_background("hw-bcrypt", move || {
            for (users, credentials, reply) in queue {
                if !reply.is_closed() {
                    let _ =
                        reply.send(users.is_remembered(&credentials) || users.verify(credentials));
                }
            }
        })?;
        Ok(checker)
    }

    pub async fn check(&self, users: &Arc<Users>, headers: &HeaderMap) -> Verdict {
        let Some(credentials) = credentials(headers) else {
            return Verdict::Refused;
        };
        if users.is_remembered(&credentials) {
            return Verdict::Admitted;
        }
        let (reply, is_right) = oneshot::channel();
        if self
            .0
            .try_send((users.clone(), credentials, reply))
            .is_err()
        {
            return Verdict::Busy;
        }
        match is_right.await {
            Ok(true) => Verdict::Admitted,
            _ => Verdict::Refused,
        }
    }
}

fn credentials(headers: &HeaderMap) -> Option<Credentials> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let decoded = BASE64_STANDARD.decode(encoded.trim()).ok();
    let decoded = decoded.filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let colon = decoded.iter().position(|&byte| byte == b':')?;
    Some(Credentials {
        user: str::from_utf8(&decoded[..colon]).ok()?.to_owned(),
        password: decoded[colon + 1..].to_vec(),
    })
}
