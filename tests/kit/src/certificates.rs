//! Certificates that a test makes for itself.

use openssl::asn1::Asn1Time;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::x509::extension::{BasicConstraints, SubjectAlternativeName};
use openssl::x509::{X509, X509Name};

/// A certificate and its private key.
pub struct Certificate(X509, pub PKey<Private>);

/// Issues a certificate for 127.0.0.1 that is valid for a day. Without an issuer, it is
/// self-signed.
pub fn issue(name: &str, issuer: Option<&Certificate>) -> Certificate {
    let build = || {
        let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?;
        let key = PKey::from_ec_key(EcKey::generate(&curve)?)?;
        let mut subject = X509Name::builder()?;
        subject.append_entry_by_text("CN", name)?;
        let (subject, mut new) = (subject.build(), X509::builder()?);
        new.set_version(2)?;
        new.set_subject_name(&subject)?;
        new.set_issuer_name(issuer.map_or(&subject, |issuer| issuer.0.subject_name()))?;
        new.set_not_before(&*Asn1Time::from_unix(0)?)?;
        new.set_not_after(&*Asn1Time::days_from_now(1)?)?;
        new.set_pubkey(&key)?;
        new.append_extension(BasicConstraints::new().ca().build()?)?;
        let context = new.x509v3_context(None, None);
        let address = SubjectAlternativeName::new().ip("127.0.0.1").build(&context)?;
        new.append_extension(address)?;
        new.sign(issuer.map_or(&key, |issuer| &issuer.1), MessageDigest::sha256())?;
        Ok::<_, openssl::error::ErrorStack>(Certificate(new.build(), key))
    };
    build().unwrap()
}

impl Certificate {
    pub fn pem(&self) -> String {
        String::from_utf8(self.0.to_pem().unwrap()).unwrap()
    }

    pub fn key(&self) -> Vec<u8> {
        self.1.private_key_to_pem_pkcs8().unwrap()
    }
}
