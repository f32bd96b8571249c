//! How a job's processes find each other. Rank 0 listens, and answers once all have connected.
//!
//! Each other rank sends [`GREETING`], and then its rank and the world size as little-endian `u32`.
//! The answer is NCCL's id.

use super::CollectiveError::{self, Timeout};
use highwater_runtime::{Environment, Launch};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// Its last byte is the protocol's version.
const GREETING: [u8; 8] = *b"hiwater\x01";
const RETRY_INTERVAL: Duration = Duration::from_millis(20);
/// How long one silent connection may delay the next.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq)]
pub(super) struct Rendezvous {
    pub rank: u32,
    pub world_size: u32,
    address: String,
    timeout: Duration,
}

fn failure<T>(cause: String) -> Result<T, CollectiveError> {
    Err(CollectiveError::Meeting(cause))
}

impl Rendezvous {
    /// Takes what isn't given from the environment.
    pub fn new(
        ranks: Option<(u32, u32)>,
        address: Option<String>,
        timeout: Duration,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, CollectiveError> {
        let mut environment = Environment::new(|name| variable(name).map(Into::into));
        let (rank, world_size) = ranks.unwrap_or_else(|| {
            let launch = Launch::read(&mut environment);
            (launch.rank, launch.world_size)
        });
        if let Some(complaint) = environment.complaints.pop() {
            return failure(complaint);
        }
        if rank >= world_size {
            return failure(format!(
                "there is no rank {rank} in a world of {world_size}: ranks count from 0"
            ));
        }
        let address = address.or_else(|| launchers_address(&environment));
        let address = address.unwrap_or_default();
        if address.is_empty() && world_size > 1 {
            return failure(
                "set MASTER_ADDR and MASTER_PORT to a free port on rank 0's host".into(),
            );
        }
        Ok(Self {
            rank,
            world_size,
            address,
            timeout,
        })
    }

    /// Gives every rank the `id` of rank 0.
    pub fn share(&self, id: &mut [u8]) -> Result<(), CollectiveError> {
        match self.rank {
            _ if self.world_size == 1 => Ok(()),
            0 => self.listen(id),
            _ => self.connect(id),
        }
    }

    fn unusable(&self, error: io::Error) -> CollectiveError {
        CollectiveError::Meeting(format!(
            "{}: {error}; name a free port on rank 0's host, as host:port",
            self.address
        ))
    }

    /// The time that is left, which is never zero.
    fn time_left(&self, began: Instant) -> Result<Duration, CollectiveError> {
        Some(self.timeout.saturating_sub(began.elapsed()))
            .filter(|left| !left.is_zero())
            .ok_or(Timeout(self.timeout))
    }

    fn listen(&self, id: &[u8]) -> Result<(), CollectiveError> {
        let began = Instant::now();
        let listener = TcpListener::bind(&self.address)
            .and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
            .map_err(|error| self.unusable(error))?;
        let mut peers = BTreeMap::new();
        while peers.len() + 1 < self.world_size as usize {
            let timeout = self.time_left(began)?.min(CONNECTION_TIMEOUT);
            let Ok((mut peer, _)) = listener.accept() else {
                sleep(RETRY_INTERVAL);
                continue;
            };
            // Something else, such as a health check, may connect too.
            let Some((rank, world_size)) = greeting(&mut peer, timeout) else {
                continue;
            };
            if world_size != self.world_size {
                return failure(format!(
                    "rank {rank} has a world of {world_size}, and rank 0 one of {}: \
                     give all the same WORLD_SIZE",
                    self.world_size
                ));
            }
            if !(1..world_size).contains(&rank) || peers.insert(rank, peer).is_some() {
                return failure(format!(
                    "one process too many calls itself rank {rank}: give each its own RANK"
                ));
            }
        }
        peers.into_iter().try_for_each(|(rank, mut peer)| {
            peer.write_all(id).or(Err(CollectiveError::Gone(rank)))
        })
    }

    fn connect(&self, id: &mut [u8]) -> Result<(), CollectiveError> {
        let began = Instant::now();
        let mut host = loop {
            let timeout = self.time_left(began)?.min(CONNECTION_TIMEOUT);
            let reached = match self.address.to_socket_addrs() {
                Ok(mut all) => all.find_map(|one| TcpStream::connect_timeout(&one, timeout).ok()),
                Err(error) if error.kind() == ErrorKind::InvalidInput => {
                    return Err(self.unusable(error));
                }
                // A scheduler may name rank 0's host only once it has started.
                Err(_) => None,
            };
            match reached {
                Some(host) => break host,
                None => sleep(RETRY_INTERVAL),
            }
        };
        let (rank, world_size) = (self.rank.to_le_bytes(), self.world_size.to_le_bytes());
        host.set_read_timeout(Some(self.time_left(began)?))
            .and_then(|()| host.write_all(&[&GREETING[..], &rank, &world_size].concat()))
            .and_then(|()| host.read_exact(id))
            .map_err(|error| match error.kind() {
                ErrorKind::WouldBlock | ErrorKind::TimedOut => Timeout(self.timeout),
                _ => CollectiveError::Gone(0),
            })
    }
}

/// The address that the launcher's variables give.
fn launchers_address(environment: &Environment) -> Option<String> {
    let (host, port) = (
        environment.text("MASTER_ADDR")?,
        environment.text("MASTER_PORT")?,
    );
    // torchrun sets this on every rank when its own agent listens on `MASTER_PORT`.
    let agent = environment.text("TORCHELASTIC_USE_AGENT_STORE");
    let is_taken = agent.is_some_and(|value| value.eq_ignore_ascii_case("true"));
    Some(match port.parse::<u16>() {
        Ok(port) if is_taken => format!("{host}:{}", u32::from(port) + 1),
        _ => format!("{host}:{port}"),
    })
}

/// Reads a peer's rank and world size.
fn greeting(peer: &mut TcpStream, timeout: Duration) -> Option<(u32, u32)> {
    let mut words = [[0; 4]; 4];
    peer.set_nonblocking(false).ok()?;
    peer.set_read_timeout(Some(timeout)).ok()?;
    peer.read_exact(words.as_flattened_mut()).ok()?;
    (words[..2].as_flattened() == GREETING)
        .then(|| (u32::from_le_bytes(words[2]), u32::from_le_bytes(words[3])))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Duration = Duration::from_secs(60);

    /// What each of these (rank, world size) pairs gets, when rank 0 has the id 42.
    fn meet(ranks: &[(u32, u32)], timeout: Duration) -> Vec<Result<u8, CollectiveError>> {
        let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr();
        let address = free.unwrap().to_string();
        let start = |&(rank, world_size): &(u32, u32)| {
            let address = Some(address.clone());
            std::thread::spawn(move || {
                let mut id = [if rank == 0 { 42 } else { 0 }; 128];
                Rendezvous::new(Some((rank, world_size)), address, timeout, |_| None)?
                    .share(&mut id)
                    .map(|()| id[127])
            })
        };
        let threads: Vec<_> = ranks.iter().map(start).collect();
        threads.into_iter().map(|t| t.join().unwrap()).collect()
    }

    fn from_environment(pairs: &[(&str, &str)]) -> Result<Rendezvous, CollectiveError> {
        let variable = |name: &str| Some(pairs.iter().find(|p| p.0 == name)?.1.to_owned());
        Rendezvous::new(None, None, LONG, variable)
    }

    #[test]
    fn all_get_the_id_even_if_rank_0_starts_last() {
        assert_eq!(meet(&[(2, 3), (1, 3), (0, 3)], LONG), vec![Ok(42); 3]);
    }

    #[test]
    fn a_rank_that_never_arrives_fails_the_others() {
        let short = Duration::from_millis(300);
        let without_rank_2 = meet(&[(0, 3), (1, 3)], short);
        assert_eq!(without_rank_2[0], Err(Timeout(short)));
        assert!(without_rank_2[1].is_err());
        assert_eq!(meet(&[(1, 2)], short), [Err(Timeout(short))]);
    }

    #[test]
    fn ranks_that_disagree_are_told() {
        let message = |ranks| meet(ranks, LONG)[0].clone().unwrap_err().to_string();
        assert!(message(&[(0, 2), (1, 3)]).contains("the same WORLD_SIZE"));
        assert!(message(&[(0, 3), (1, 3), (1, 3)]).contains("its own RANK"));
    }

    #[test]
    fn ranks_meet_although_torchruns_agent_has_the_master_port() {
        let bind = |port| TcpListener::bind(("127.0.0.1", port));
        let port_of = |listener: &TcpListener| listener.local_addr().unwrap().port();
        let agents = std::iter::repeat_with(|| bind(0).unwrap());
        let agent = { agents }.find(|agent| bind(port_of(agent) + 1).is_ok());
        let port = port_of(agent.as_ref().unwrap()).to_string();
        let share = |rank, agent_listens, mut id: [u8; 1]| {
            let rendezvous = from_environment(&[
                ("MASTER_ADDR", "127.0.0.1"),
                ("MASTER_PORT", &port),
                ("TORCHELASTIC_USE_AGENT_STORE", agent_listens),
                ("WORLD_SIZE", "2"),
                ("RANK", rank),
            ]);
            rendezvous?.share(&mut id).map(|()| id)
        };
        std::thread::scope(|threads| {
            threads.spawn(|| share("0", "True", [42]).unwrap());
            assert_eq!(share("1", "True", [0]), Ok([42]));
        });
        let error = share("0", "False", [42]).unwrap_err().to_string();
        assert!(error.contains(&format!("127.0.0.1:{port}")), "{error}");
    }

    #[test]
    fn the_environment_says_who_and_where() {
        let place = [("MASTER_ADDR", "127.0.0.1"), ("MASTER_PORT", "29500\r")];
        for ranks in [
            [("RANK", " 1"), ("WORLD_SIZE", "2")],
            [("SLURM_PROCID", "1"), ("SLURM_NTASKS", "2")],
        ] {
            let rendezvous = from_environment(&[place, ranks].concat()).unwrap();
            assert_eq!((rendezvous.rank, rendezvous.world_size), (1, 2));
            assert_eq!(rendezvous.address, "127.0.0.1:29500");
        }
        assert_eq!(from_environment(&[]).unwrap().world_size, 1);
        let message = |pairs| from_environment(pairs).unwrap_err().to_string();
        assert!(message(&[("WORLD_SIZE", "2")]).contains("MASTER_ADDR"));
        assert!(message(&[("RANK", "one")]).contains("whole number"));
        assert!(message(&[("RANK", "1")]).contains("no rank 1"));
    }
}
