"""Throwaway certificate authorities. Their own keys never touch the disk."""

import ipaddress
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from workers.sandbox import LOOPBACK
from workers.sandbox.files import write_private

LIFETIME = timedelta(days=365)
SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=True,
    key_cert_sign=True,
    crl_sign=True,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    encipher_only=False,
    decipher_only=False,
)


class Pair(NamedTuple):
    certificate: Path
    key: Path


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def write_key(path: Path, key: ec.EllipticCurvePrivateKey) -> Path:
    form = serialization.PrivateFormat.TraditionalOpenSSL
    return write_private(path, key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()))


class Authority:
    """Writes its certificate to `directory`/ca.crt."""

    def __init__(self, directory: Path) -> None:
        self._key, self._name = new_key(), f"gameyard sandbox {directory.name}"
        draft = self._draft(self._name, self._key, authority=True).add_extension(SIGNS_CERTIFICATES, critical=True)
        self.certificate = self._sign(draft, directory / "ca.crt")

    def serving(self, directory: Path, hosts: Sequence[str] = ()) -> Pair:
        """Writes tls.crt and tls.key, good for loopback and `hosts`."""
        names = [x509.IPAddress(ipaddress.ip_address(LOOPBACK)), *map(x509.DNSName, ["localhost", *hosts])]
        key = new_key()
        draft = self._draft(directory.name, key).add_extension(x509.SubjectAlternativeName(names), critical=False)
        return self._issue(draft, key, ExtendedKeyUsageOID.SERVER_AUTH, directory)

    def client(self, directory: Path, name: str) -> Pair:
        key = new_key()
        return self._issue(self._draft(name, key), key, ExtendedKeyUsageOID.CLIENT_AUTH, directory)

    def _draft(self, name: str, key: ec.EllipticCurvePrivateKey, *, authority: bool = False) -> x509.CertificateBuilder:
        now = datetime.now(UTC)
        return (
            x509.CertificateBuilder()
            .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]))
            .issuer_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, self._name)]))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(hours=1))
            .not_valid_after(now + LIFETIME)
            .add_extension(x509.BasicConstraints(ca=authority, path_length=None), critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), critical=False)
        )

    def _issue(
        self, draft: x509.CertificateBuilder, key: ec.EllipticCurvePrivateKey, use: x509.ObjectIdentifier, place: Path
    ) -> Pair:
        draft = draft.add_extension(x509.ExtendedKeyUsage([use]), critical=False)
        return Pair(self._sign(draft, place / "tls.crt"), write_key(place / "tls.key", key))

    def _sign(self, draft: x509.CertificateBuilder, path: Path) -> Path:
        return write_private(path, draft.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
