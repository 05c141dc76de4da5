//! A fake dependency whose health a test can switch.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

/// An HTTP server that sends the same response to every request.
pub struct Downstream {
    pub url: String,
    response: Arc<Mutex<(u16, &'static str)>>,
}

impl Downstream {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let response = Arc::new(Mutex::new((200, "")));
        let shared = response.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
                let (code, body) = *shared.lock().unwrap();
                let head = format!("content-length: {}\r\nconnection: close", body.len());
                let _ = stream
                    .write_all(format!("HTTP/1.1 {code} -\r\n{head}\r\n\r\n{body}").as_bytes());
            }
        });
        Self { url, response }
    }

    pub fn respond_with(&self, code: u16, body: &'static str) {
        *self.response.lock().unwrap() = (code, body);
    }
}
