//! As much HTTP as the loopback servers need: one request on each connection.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub target: String,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

/// Serves each request on a thread of its own, and gives the server's URL.
pub(crate) fn listen(
    serve: impl Fn(Request, &TcpStream) -> io::Result<()> + Send + Sync + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a loopback port");
    let (url, serve) = (format!("http://{}", listener.local_addr().unwrap()), Arc::new(serve));
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = serve.clone();
            std::thread::spawn(move || serve(read(&stream)?, &stream));
        }
    });
    url
}

fn read(stream: impl Read) -> io::Result<Request> {
    let mut reader = BufReader::new(stream);
    let mut lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = lines.next().unwrap_or_default();
    let field =
        |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
    let headers: BTreeMap<_, _> = lines.filter_map(field).collect();
    let mut body = String::new();
    reader
        .take(headers.get("content-length").map_or(0, |length| length.parse().unwrap()))
        .read_to_string(&mut body)?;
    let [method, target, _] = first.split(' ').collect::<Vec<_>>()[..] else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    Ok(Request { method: method.into(), target: target.into(), headers, body })
}

pub(crate) fn respond(
    mut stream: &TcpStream,
    status: u16,
    fields: &[(&str, String)],
    body: &str,
) -> io::Result<()> {
    let head: String = fields.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let rest = format!("content-length: {}\r\nconnection: close\r\n\r\n{body}", body.len());
    stream.write_all(format!("HTTP/1.1 {status} \r\n{head}{rest}").as_bytes())
}

/// Puts TLS in front of the server at `url`. Gives the new origin, and its certificate as PEM.
pub fn behind_tls(url: &str) -> (String, String) {
    let address = url.split('/').nth(2).unwrap().to_owned();
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    #[allow(deprecated, reason = "the provider with post-quantum key exchange needs cmake to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let config = Arc::new(builder.with_single_cert(vec![made.cert.der().clone()], key.into()).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").expect("a loopback port");
    let origin = format!("https://localhost:{}", listener.local_addr().unwrap().port());
    let pass_on = move |stream: TcpStream| {
        let mut secured =
            rustls::StreamOwned::new(rustls::ServerConnection::new(config.clone()).unwrap(), stream);
        let Request { method, target, headers, body } = read(&mut secured)?;
        let head: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let mut inner = TcpStream::connect(&address)?;
        write!(inner, "{method} {target} HTTP/1.1\r\n{head}\r\n{body}")?;
        io::copy(&mut inner, &mut secured)
    };
    std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| drop(pass_on(stream))));
    (origin, pem("CERTIFICATE", made.cert.der()))
}

fn pem(label: &str, der: &[u8]) -> String {
    let encoded = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, der);
    let lines = String::from_iter(
        encoded.as_bytes().chunks(64).map(|line| format!("{}\n", String::from_utf8_lossy(line))),
    );
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}

/// A new one for `localhost` that signs itself, and its key, both as PEM.
pub fn certificate() -> (String, String) {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    (pem("CERTIFICATE", made.cert.der()), pem("PRIVATE KEY", &made.signing_key.serialize_der()))
}
