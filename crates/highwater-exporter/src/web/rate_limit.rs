//! `rate_limit`: one token bucket for all clients and routes.

use parking_lot::Mutex;
use std::time::{Duration, Instant};

/// Admits `burst` requests at once, and then one for each `interval`.
pub struct RateLimit {
    interval: Duration,
    burst: u32,
    bucket: Mutex<Bucket>,
}

struct Bucket {
    /// How long the bucket needs to fill up again, counted from `at`.
    time_to_fill: Duration,
    at: Instant,
}

impl RateLimit {
    pub fn new(interval: Duration, burst: u32) -> Self {
        Self {
            interval,
            burst,
            bucket: Mutex::new(Bucket {
                time_to_fill: Duration::ZERO,
                at: Instant::now(),
            }),
        }
    }

    /// Takes a token, or returns how long it is until the next one.
    pub fn admit(&self, now: Instant) -> Result<(), Duration> {
        let mut bucket = self.bucket.lock();
        let time_to_fill = (bucket.time_to_fill)
            .saturating_sub(now - bucket.at)
            .saturating_add(self.interval);
        let wait = time_to_fill.saturating_sub(self.interval.saturating_mul(self.burst));
        if !wait.is_zero() {
            return Err(wait);
        }
        *bucket = Bucket {
            time_to_fill,
            at: now,
        };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_followed_by_one_request_for_each_interval() {
        let (limit, start) = (RateLimit::new(Duration::from_secs(10), 2), Instant::now());
        for (second, expected) in [
            (0, Ok(())),
            (0, Ok(())),
            (0, Err(10)),
            (7, Err(3)),
            (10, Ok(())),
            (10, Err(10)),
            // A long silence saves up no more than one burst.
            (500, Ok(())),
            (500, Ok(())),
            (500, Err(10)),
        ] {
            let admitted = limit.admit(start + Duration::from_secs(second));
            assert_eq!(admitted, expected.map_err(Duration::from_secs), "{second}");
        }
    }
}
