//! The API under TLS.

use std::net::TcpStream;

use openssl::symm::Cipher;

use crate::access::{OPERATOR, path, saved, token};
use crate::trying::says;
use weir_testkit::certificates::{Issued, issue};
use weir_testkit::wait_until;
use weir_testkit::weir::{Setup, program};

fn section(certificate: &str, key: &str) -> String {
    format!("[access.tls]\ncertificate = '{certificate}'\nkey = '{key}'\n")
}

#[test]
fn it_serves_its_chain_past_stalled_handshakes_and_a_new_one_after_sighup() {
    let root = issue("root", None);
    let middle = issue("middle", Some(&root));
    let leaf = issue("weir", Some(&middle));
    // As Windows saves it, and with the key in the older form that OpenSSL's ecparam writes.
    let chain = saved(format!("\u{feff}{}{}", leaf.pem(), middle.pem()).replace('\n', "\r\n"));
    let key = saved(leaf.1.ec_key().unwrap().private_key_to_pem().unwrap());
    let config = section(path(&chain), path(&key)) + &token("oncall", "operator", OPERATOR);
    let mut weir = Setup::new().config(&config).spawn();
    weir.expect_log("listens on https://");
    let address = weir.url().replace("http://", "");
    let stalled = Vec::from_iter((0..100).map(|_| TcpStream::connect(&address).unwrap()));

    let run = |args: &[&str]| program(args).env("WEIR_TOKEN", OPERATOR).output().unwrap();
    let status = |authority: &Issued| {
        run(&["status", "--url", &address, "--ca-file", path(&saved(authority.pem()))])
    };
    wait_until("an answer under TLS", || status(&root).status.success());
    says(&run(&["status", "--url", &format!("https://{address}")]), 1, &["see --ca-file"]);
    says(&run(&["status", "--url", &address]), 1, &["if it serves HTTPS"]);

    let renewed = issue("renewed", None);
    std::fs::write(&chain, renewed.pem()).unwrap();
    weir.reload(&config);
    weir.expect_log("is not the key of the first certificate");
    says(&status(&root), 0, &[]);
    std::fs::write(&key, renewed.key()).unwrap();
    weir.reload(&config);
    wait_until("the new certificate", || status(&renewed).status.success());
    says(&status(&root), 1, &["certificate verify failed"]);

    weir.reload(&token("oncall", "operator", OPERATOR));
    weir.expect_log("HTTPS is switched on or off only with a restart");
    says(&status(&renewed), 0, &[]);
    assert!(weir.terminate().success());
    drop(stalled);
}

#[test]
fn unfit_files_are_named_and_a_certificate_near_its_end_is_too() {
    let issued = issue("weir", None);
    let locked = issued.1.private_key_to_pem_pkcs8_passphrase(Cipher::aes_128_cbc(), b"secret");
    let (certificate, key, locked) =
        (saved(issued.pem()), saved(issued.key()), saved(locked.unwrap()));
    let run = |command: &str, certificate, key| {
        let config = saved(section(path(certificate), path(key)));
        program(&[command, "--config", path(&config)]).output().unwrap()
    };
    says(&run("check", &key, &certificate), 1, &["holds no certificate in PEM"]);
    says(&run("check", &certificate, &locked), 1, &["one with a passphrase"]);
    says(&run("doctor", &certificate, &key), 0, &["the certificate is valid only until"]);
}
