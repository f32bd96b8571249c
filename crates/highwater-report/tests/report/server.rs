//! A web server on 127.0.0.1 whose answer a test can change.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

#[derive(Clone)]
pub enum Answer {
    /// A status code, more header lines, and a page.
    Reply(u16, &'static str, String),
    HangUp,
    /// It keeps the connection open and says nothing.
    Silence,
}

pub fn ok(page: String) -> Answer {
    Answer::Reply(200, "", page)
}

pub struct Server {
    pub origin: String,
    answer: Arc<Mutex<Answer>>,
}

impl Server {
    pub fn start(first: Answer) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let answer = Arc::new(Mutex::new(first));
        let shared = Arc::clone(&answer);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let answer = Arc::clone(&shared);
                // Chromium opens spare connections that stay silent.
                std::thread::spawn(move || respond(stream, &answer));
            }
        });
        Self { origin, answer }
    }

    pub fn set(&self, answer: Answer) {
        *self.answer.lock().unwrap() = answer;
    }
}

fn respond(mut stream: TcpStream, answer: &Mutex<Answer>) -> std::io::Result<()> {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    lines.take_while(|line| !line.is_empty()).count();
    let answer = answer.lock().unwrap().clone();
    match answer {
        Answer::Reply(code, headers, page) => {
            let reply =
                format!("HTTP/1.0 {code} X\r\nContent-Type: text/html\r\n{headers}\r\n{page}");
            stream.write_all(reply.as_bytes())
        }
        Answer::HangUp => Ok(()),
        Answer::Silence => stream.read_to_end(&mut Vec::new()).map(drop),
    }
}
