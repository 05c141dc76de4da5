//! Makes the tokens with which Amazon MSK lets an IAM identity sign in.
//!
//! A token is a URL for the action `kafka-cluster:Connect`, presigned with Signature Version 4 and
//! encoded in Base64. Nobody calls that URL: the broker checks its signature. reqsign finds the AWS
//! credentials. Its signer is of no use here, because it presigns as S3 wants, with no payload hash.

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use percent_encoding::utf8_percent_encode;
use rdkafka::ClientConfig;
use reqsign_aws_core::constants::AWS_QUERY_ENCODE_SET;
use reqsign_aws_core::{
    AssumeRoleWithWebIdentityCredentialProvider, Credential as AwsCredential,
    DefaultCredentialProvider, ECSCredentialProvider, EMPTY_STRING_SHA256,
    IMDSv2CredentialProvider, ProcessCredentialProvider,
};
use reqsign_command_execute_tokio::TokioCommandExecute;
use reqsign_core::hash::{hex_hmac_sha256, hex_sha256, hmac_sha256};
use reqsign_core::time::Timestamp;
use reqsign_core::{Context, OsEnv, ProvideCredentialDyn};
use reqsign_crypto_rustcrypto::RustCryptoProvider;
use reqsign_file_read_tokio::TokioFileRead;
use reqsign_http_send_reqwest::ReqwestHttpSend;

use super::credential::{Credential, quote, root_cause};
use super::properties::{AWS_REGION, get};

const LIFETIME: Duration = Duration::from_secs(900);
/// Outside EC2 nothing answers at the metadata address, and this bounds the wait for it.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const USER_AGENT: &str = concat!("weir/", env!("CARGO_PKG_VERSION"));

#[derive(Clone, PartialEq)]
pub struct MskIam {
    region: String,
}

impl MskIam {
    /// Takes the region from the property, else from the brokers' names, else from the environment.
    pub fn new(
        config: &ClientConfig,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, String> {
        let brokers = get(config, &["bootstrap.servers"]).unwrap_or_default().to_lowercase();
        let in_name = brokers.split_once(".amazonaws.com").and_then(|it| it.0.rsplit('.').next());
        // A load balancer's name has `elb` in the place of the region.
        let in_name = in_name.filter(|label| label.contains('-'));
        let given = get(config, &[AWS_REGION]).or(in_name).map(str::to_owned);
        let mut regions =
            [given, variable("AWS_REGION"), variable("AWS_DEFAULT_REGION")].into_iter().flatten();
        let region = regions.find(|region| !region.trim().is_empty()).ok_or_else(|| {
            format!("sasl.mechanism=AWS_MSK_IAM needs {AWS_REGION}, or the variable AWS_REGION")
        })?;
        Ok(Self { region: region.trim().to_lowercase() })
    }

    pub async fn renew(&self) -> Result<Credential, String> {
        let http = reqwest::Client::builder().no_gzip().connect_timeout(CONNECT_TIMEOUT).build();
        let context = Context::new()
            .with_env(OsEnv)
            .with_file_read(TokioFileRead)
            .with_command_execute(TokioCommandExecute)
            .with_crypto(RustCryptoProvider::new())
            .with_http_send(ReqwestHttpSend::new(http.map_err(|error| root_cause(&error))?));
        let aws = find_credential(&context).await?;
        let lifetime = lifetime(&aws, SystemTime::now())?;
        let token = self.sign(&aws, Timestamp::now(), USER_AGENT).map_err(|it| it.to_string())?;
        Credential::token(token, lifetime, Vec::new())
    }

    fn sign(
        &self,
        aws: &AwsCredential,
        now: Timestamp,
        user_agent: &str,
    ) -> reqsign_core::Result<String> {
        let encode = |text: &str| utf8_percent_encode(text, &AWS_QUERY_ENCODE_SET).to_string();
        let (crypto, time) = (RustCryptoProvider::new(), now.format_iso8601());
        let host = format!("kafka.{}.amazonaws.com", self.region);
        let scope = format!("{}/{}/kafka-cluster/aws4_request", now.format_date(), self.region);
        let session = aws.session_token.as_deref().filter(|token| !token.is_empty());
        // The signature is over the parameters in the order of their names.
        let query = format!(
            "Action=kafka-cluster%3AConnect&X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential={}\
             &X-Amz-Date={time}&X-Amz-Expires={}{}&X-Amz-SignedHeaders=host",
            encode(&format!("{}/{scope}", aws.access_key_id)),
            LIFETIME.as_secs(),
            session.map(|it| format!("&X-Amz-Security-Token={}", encode(it))).unwrap_or_default(),
        );
        let request = format!("GET\n/\n{query}\nhost:{host}\n\nhost\n{EMPTY_STRING_SHA256}");
        let digest = hex_sha256(&crypto, request.as_bytes())?;
        let mut key = format!("AWS4{}", aws.secret_access_key).into_bytes();
        for part in scope.split('/') {
            key = hmac_sha256(&crypto, &key, part.as_bytes())?.to_vec();
        }
        let signed = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{digest}");
        let signature = hex_hmac_sha256(&crypto, &key, signed.as_bytes())?;
        let agent = encode(user_agent);
        let url = format!("https://{host}/?{query}&X-Amz-Signature={signature}&User-Agent={agent}");
        Ok(BASE64_URL_SAFE_NO_PAD.encode(url))
    }
}

/// Returns the credentials of the first source that is set up.
///
/// reqsign's own chain goes on after a source has failed. A pod whose role is refused would then
/// sign in with the role of its node, and the cause would be lost.
async fn find_credential(context: &Context) -> Result<AwsCredential, String> {
    let local = DefaultCredentialProvider::builder().no_web_identity().no_process();
    let sources: [(_, &dyn ProvideCredentialDyn<Credential = AwsCredential>); 5] = [
        ("the environment or the profile", &local.no_ecs().no_imds().build()),
        ("the web identity", &AssumeRoleWithWebIdentityCredentialProvider::default()),
        ("credential_process", &ProcessCredentialProvider::default()),
        ("the container's endpoint", &ECSCredentialProvider::default()),
        ("EC2's metadata, the last resort", &IMDSv2CredentialProvider::default()),
    ];
    for (name, source) in sources {
        let found = source.provide_credential_dyn(context).await.map_err(|error| {
            let mut causes = vec![quote(&error.to_string()), root_cause(&error)];
            causes.dedup();
            format!("cannot get AWS credentials from {name}: {}", causes.join(": "))
        })?;
        if let Some(credential) = found {
            return Ok(credential);
        }
    }
    Err("found no AWS credentials in the environment, a profile or a role".into())
}

/// Returns how long a token is good, which is never longer than the credentials that sign it.
fn lifetime(aws: &AwsCredential, now: SystemTime) -> Result<Duration, String> {
    let Some(expiry) = aws.expires_in else { return Ok(LIFETIME) };
    let left = expiry.as_system_time().duration_since(now);
    Ok(left.map_err(|_| format!("the AWS credentials expired at {expiry}"))?.min(LIFETIME))
}

#[cfg(test)]
mod tests {
    use reqsign_core::StaticEnv;

    use super::*;

    /// The example key of AWS's documentation.
    const KEY: [(&str, &str); 2] = [
        ("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE"),
        ("AWS_SECRET_ACCESS_KEY", "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY"),
    ];
    const SIGNED_AT: &str = "2025-03-04T05:06:07Z";
    /// AWS's own signer made the expected values, with that key and with its clock at that time.
    const AWS_SIGNER: &str = "aws-msk-iam-sasl-signer-python/1.0.2";
    const AWS_TOKEN: &str = "\
        aHR0cHM6Ly9rYWZrYS5ldS13ZXN0LTEuYW1hem9uYXdzLmNvbS8_QWN0aW9uPWthZmthLWNsdXN0ZXIlM0FDb25u\
        ZWN0JlgtQW16LUFsZ29yaXRobT1BV1M0LUhNQUMtU0hBMjU2JlgtQW16LUNyZWRlbnRpYWw9QUtJREVYQU1QTEUl\
        MkYyMDI1MDMwNCUyRmV1LXdlc3QtMSUyRmthZmthLWNsdXN0ZXIlMkZhd3M0X3JlcXVlc3QmWC1BbXotRGF0ZT0y\
        MDI1MDMwNFQwNTA2MDdaJlgtQW16LUV4cGlyZXM9OTAwJlgtQW16LVNpZ25lZEhlYWRlcnM9aG9zdCZYLUFtei1T\
        aWduYXR1cmU9YWRmMTczYjZlNTNhMzEzYTljNDY1MTFmNDliOTNmZDg0MWEwNjMwN2JkNWNhNmE3MTM5ZmNhMzA3\
        MTdlZmU0NCZVc2VyLUFnZW50PWF3cy1tc2staWFtLXNhc2wtc2lnbmVyLXB5dGhvbiUyRjEuMC4y";

    /// Finds the static key in a context that has no network, no files and no metadata look-up.
    async fn static_credential(more: &[(&str, &str)]) -> AwsCredential {
        let variables = KEY.iter().chain(more).chain(&[("AWS_EC2_METADATA_DISABLED", "true")]);
        let envs = variables.map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let context = Context::new().with_env(StaticEnv { home_dir: None, envs });
        find_credential(&context).await.unwrap()
    }

    fn sign(aws: &AwsCredential) -> String {
        let iam = MskIam { region: "eu-west-1".into() };
        iam.sign(aws, SIGNED_AT.parse().unwrap(), AWS_SIGNER).unwrap()
    }

    #[tokio::test]
    async fn the_token_equals_that_of_the_signer_from_aws() {
        assert_eq!(sign(&static_credential(&[]).await), AWS_TOKEN);
    }

    /// AWS's signer puts the session token later in the URL, so only the parameters are compared.
    #[tokio::test]
    async fn a_session_token_is_signed_as_the_signer_from_aws_signs_it() {
        let aws = static_credential(&[("AWS_SESSION_TOKEN", "session/token+with=signs")]).await;
        let url = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(sign(&aws)).unwrap()).unwrap();
        for parameter in [
            "X-Amz-Security-Token=session%2Ftoken%2Bwith%3Dsigns",
            "X-Amz-Signature=8b22a40f774f3fd4d9a8e3c3f4b9d6241518fae6c9d165be6f0ebf66ada2e492",
        ] {
            assert!(url.split('&').any(|it| it == parameter), "{url}");
        }
    }

    #[test]
    fn a_token_does_not_outlive_its_credentials() {
        let expiry: Timestamp = SIGNED_AT.parse().unwrap();
        let aws = AwsCredential { expires_in: Some(expiry), ..AwsCredential::default() };
        let (expiry, minute) = (expiry.as_system_time(), Duration::from_secs(60));
        assert_eq!(lifetime(&aws, expiry - minute * 60), Ok(LIFETIME));
        assert_eq!(lifetime(&aws, expiry - minute), Ok(minute));
        assert!(lifetime(&aws, expiry + minute).unwrap_err().contains("expired at 2025-03-04"));
    }

    #[test]
    fn the_region_is_the_property_or_that_of_the_brokers_or_that_of_the_environment() {
        let region = |brokers: &str, property: &str, variable: &str| {
            let mut config = ClientConfig::new();
            config.set("bootstrap.servers", brokers).set(AWS_REGION, property);
            MskIam::new(&config, |_| Some(variable.into())).map(|iam| iam.region)
        };
        let serverless = "boot-abc.c1.kafka-serverless.eu-west-1.amazonaws.com:9098";
        let balancer = "kafka-1.elb.amazonaws.com:9098";
        assert_eq!(region(serverless, "US-East-2 ", "ap-south-1").unwrap(), "us-east-2");
        assert_eq!(region(serverless, "", "ap-south-1").unwrap(), "eu-west-1");
        assert_eq!(region(balancer, "", "ap-south-1\n").unwrap(), "ap-south-1");
        assert!(region(balancer, "", "").unwrap_err().contains("needs aws.region"));
    }
}
