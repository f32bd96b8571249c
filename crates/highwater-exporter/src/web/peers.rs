//! The open connections. At the limit, the one that has been idle longest is closed, so that slow
//! clients can't keep a scrape out.

use bytes::Bytes;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

/// How long a client has from its request to the last byte of the response.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(60);
/// Past this many bytes of responses that wait for their readers, slow readers are cut off.
const MAX_UNSENT_BYTES: usize = 32 << 20;
/// A reader counts as slow once its response has waited this long.
const SLOW: Duration = Duration::from_secs(2);

pub struct Peers {
    open: Mutex<Vec<Weak<Peer>>>,
    limit: usize,
}

/// One connection.
pub struct Peer {
    active_at: Mutex<Instant>,
    unsent: AtomicUsize,
    evicted: Notify,
}

/// A response's body, which counts against its connection until it is sent.
struct Unsent(Bytes, Arc<Peer>);

impl Peers {
    pub fn new(limit: usize) -> Self {
        Self {
            open: Mutex::default(),
            limit,
        }
    }

    /// Registers a new connection, and closes another if the limit is reached.
    pub fn admit(&self) -> Arc<Peer> {
        self.open.lock().retain(|peer| peer.strong_count() > 0);
        if self.open.lock().len() >= self.limit {
            self.evict_idlest();
        }
        let peer = Arc::new(Peer {
            active_at: Mutex::new(Instant::now()),
            unsent: AtomicUsize::new(0),
            evicted: Notify::new(),
        });
        self.open.lock().push(Arc::downgrade(&peer));
        peer
    }

    pub fn evict_idlest(&self) {
        self.evict(|_| true);
    }

    /// Counts `body` against `peer` until it is sent. If too much is then unsent, slow readers are
    /// closed.
    pub fn count_unsent(&self, peer: &Arc<Peer>, body: Bytes) -> Bytes {
        peer.touch();
        peer.unsent.fetch_add(body.len(), Relaxed);
        let is_slow =
            |peer: &Peer| peer.unsent.load(Relaxed) > 0 && peer.active_at.lock().elapsed() > SLOW;
        while self.unsent() > MAX_UNSENT_BYTES && self.evict(is_slow) {}
        Bytes::from_owner(Unsent(body, peer.clone()))
    }

    fn unsent(&self) -> usize {
        let open = self.open.lock();
        open.iter()
            .filter_map(Weak::upgrade)
            .map(|peer| peer.unsent.load(Relaxed))
            .sum()
    }

    /// Closes the idlest of the connections that match. Returns whether there was one.
    fn evict(&self, matches: impl Fn(&Peer) -> bool) -> bool {
        let mut open = self.open.lock();
        let idlest = (open.iter().enumerate())
            .filter_map(|(index, peer)| Some((index, peer.upgrade()?)))
            .filter(|(_, peer)| matches(peer))
            .min_by_key(|(_, peer)| *peer.active_at.lock());
        let Some((index, peer)) = idlest else {
            return false;
        };
        open.swap_remove(index);
        peer.evicted.notify_one();
        true
    }
}

impl Peer {
    pub fn touch(&self) {
        *self.active_at.lock() = Instant::now();
    }

    /// Returns once the connection is evicted or has run out of time.
    pub async fn must_close(&self) {
        loop {
            let deadline = *self.active_at.lock() + RESPONSE_TIMEOUT;
            if deadline <= Instant::now()
                || timeout_at(deadline, self.evicted.notified()).await.is_ok()
            {
                return;
            }
        }
    }
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.1.unsent.fetch_sub(self.0.len(), Relaxed);
    }
}
