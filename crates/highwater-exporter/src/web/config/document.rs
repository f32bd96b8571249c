//! The keys of the file, and how their values are spelt.

use serde::Deserialize;
use serde_norway::Value;
use std::collections::BTreeMap;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Document {
    pub tls_server_config: Option<TlsSection>,
    pub http_server_config: Option<HttpSection>,
    pub basic_auth_users: Option<BTreeMap<String, String>>,
    pub rate_limit: Option<RateLimitSection>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TlsSection {
    pub cert: Option<String>,
    pub cert_file: Option<String>,
    pub key: Option<String>,
    pub key_file: Option<String>,
    pub client_auth_type: Option<String>,
    pub client_ca: Option<String>,
    pub client_ca_file: Option<String>,
    pub client_allowed_sans: Option<Vec<String>>,
    pub min_version: Option<TlsVersion>,
    pub max_version: Option<TlsVersion>,
    pub cipher_suites: Option<Vec<String>>,
    pub prefer_server_cipher_suites: Option<Switch>,
    pub curve_preferences: Option<Vec<Curve>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HttpSection {
    pub http2: Option<Switch>,
    pub headers: Option<BTreeMap<String, Option<String>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RateLimitSection {
    pub interval: Option<String>,
    pub burst: Option<u32>,
}

#[derive(Clone, Copy, Deserialize, PartialEq, PartialOrd)]
#[serde(rename_all = "UPPERCASE")]
pub enum TlsVersion {
    Tls10,
    Tls11,
    Tls12,
    Tls13,
}

#[derive(Clone, Copy, Deserialize)]
pub enum Curve {
    X25519,
    #[serde(rename = "CurveP256")]
    P256,
    #[serde(rename = "CurveP384")]
    P384,
    #[serde(rename = "CurveP521")]
    P521,
}

/// A boolean as the toolkit reads it. That is YAML 1.1, which also has `yes`, `no`, `on` and `off`.
#[derive(Clone, Copy, Deserialize, PartialEq)]
pub enum Switch {
    #[serde(rename = "true", alias = "True", alias = "TRUE")]
    #[serde(alias = "yes", alias = "Yes", alias = "YES", alias = "y", alias = "Y")]
    #[serde(alias = "on", alias = "On", alias = "ON")]
    On,
    #[serde(rename = "false", alias = "False", alias = "FALSE")]
    #[serde(alias = "no", alias = "No", alias = "NO", alias = "n", alias = "N")]
    #[serde(alias = "off", alias = "Off", alias = "OFF")]
    Off,
}

impl Document {
    pub fn parse(text: &str) -> Result<Self, String> {
        // This first reading also refuses a key that is given twice.
        let tree = serde_norway::from_str(text).map_err(|error| error.to_string())?;
        refuse_blank_protections(&tree)?;
        serde_norway::from_str(text).map_err(|error| error.to_string())
    }
}

/// The toolkit takes a blank file, section or value to mean "no protection". More often than not,
/// a secret or a template's variable failed to arrive.
fn refuse_blank_protections(tree: &Value) -> Result<(), String> {
    match tree {
        Value::Mapping(_) => {}
        Value::Null => return Err("it is empty; fill it in, or don't name a file".to_owned()),
        // The parser's own message would quote the file, which may be a private key.
        _ => {
            return Err(
                "it should be YAML with keys such as tls_server_config and basic_auth_users"
                    .to_owned(),
            );
        }
    }
    for key in ["tls_server_config", "basic_auth_users"] {
        let is_empty = |section: &Value| section.as_mapping().is_none_or(|keys| keys.is_empty());
        if tree.get(key).is_some_and(is_empty) {
            return Err(format!(
                "{key} has no keys under it; indent them below it, each with a space after the \
                 colon, or remove it"
            ));
        }
    }
    for key in ["client_auth_type", "client_allowed_sans"] {
        let is_blank =
            |value: &Value| value.is_null() || value.as_sequence().is_some_and(Vec::is_empty);
        if tree["tls_server_config"].get(key).is_some_and(is_blank) {
            return Err(format!(
                "tls_server_config: {key} has no value; give it one, or remove it"
            ));
        }
    }
    Ok(())
}
