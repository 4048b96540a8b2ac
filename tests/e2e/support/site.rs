//! A web server that stands for any host.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

/// Answers `hello` to anything, also inside a tunnel, and keeps each request's head.
pub(crate) struct Site {
    pub(crate) address: String,
    heard: Arc<Mutex<Vec<String>>>,
}

impl Site {
    pub(crate) fn at(host: &str) -> Self {
        let listener = TcpListener::bind((host, 0)).unwrap();
        let site =
            Self { address: listener.local_addr().unwrap().to_string(), heard: Arc::default() };
        let heard = site.heard.clone();
        std::thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                let mut lines =
                    BufReader::new(socket.try_clone().unwrap()).lines().map_while(Result::ok);
                loop {
                    let head = lines
                        .by_ref()
                        .take_while(|it| !it.is_empty())
                        .collect::<Vec<_>>()
                        .join("; ");
                    heard.lock().unwrap().push(head.to_lowercase());
                    if !head.starts_with("CONNECT") {
                        socket
                            .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nhello")
                            .unwrap();
                        break;
                    }
                    socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
                }
            }
        });
        site
    }

    pub(crate) fn port(&self) -> &str {
        self.address.rsplit(':').next().unwrap()
    }

    pub(crate) fn heard(&self) -> Vec<String> {
        std::mem::take(&mut self.heard.lock().unwrap())
    }
}
