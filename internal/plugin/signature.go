package plugin

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"strings"
)

// SignatureNamespace keeps a signature that was made for git, say, from passing for a plugin's.
const SignatureNamespace = "mcp-runtime"

const (
	keyType        = "ssh-ed25519"
	signatureMagic = "SSHSIG"
)

// verifySignature checks what `ssh-keygen -Y sign` writes (OpenSSH's PROTOCOL.sshsig) against a public key's line.
func verifySignature(signer string, message, armored []byte) error {
	kind, rest, _ := strings.Cut(strings.TrimSpace(signer), " ")
	encoded, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
	keyBlob, _ := base64.StdEncoding.DecodeString(encoded)
	key := splitStrings(keyBlob, 2)
	if kind != keyType || key == nil || string(key[0]) != keyType || len(key[1]) != ed25519.PublicKeySize {
		return errors.New("that is not the line of an ssh-ed25519 public key")
	}
	var fields, signature [][]byte // the key, the namespace, a reserved one, the hash's name and the signature
	if block, _ := pem.Decode(armored); block != nil && block.Type == "SSH SIGNATURE" {
		if body, ok := bytes.CutPrefix(block.Bytes, []byte(signatureMagic+"\x00\x00\x00\x01")); ok {
			fields = splitStrings(body, 5)
		}
	}
	if fields != nil {
		signature = splitStrings(fields[4], 2)
	}
	switch {
	case signature == nil:
		return errors.New(SignatureFile + " is not an SSH signature")
	case !bytes.Equal(fields[0], keyBlob) || string(signature[0]) != keyType:
		return errors.New("another key made the signature")
	case string(fields[1]) != SignatureNamespace:
		return errors.New("the signature was not made with -n " + SignatureNamespace)
	}
	var digest []byte
	switch string(fields[3]) {
	case "sha512":
		digest = new(sha512.Sum512(message))[:]
	case "sha256":
		digest = new(sha256.Sum256(message))[:]
	}
	signed := []byte(signatureMagic)
	for _, field := range [][]byte{fields[1], fields[2], fields[3], digest} {
		signed = append(binary.BigEndian.AppendUint32(signed, uint32(len(field))), field...)
	}
	if digest == nil || !ed25519.Verify(key[1], signed, signature[1]) {
		return errors.New("its files are not those that were signed")
	}
	return nil
}

// splitStrings returns nil unless data is exactly count strings, each after its length.
func splitStrings(data []byte, count int) (fields [][]byte) {
	for range count {
		if len(data) < 4 || uint64(binary.BigEndian.Uint32(data)) > uint64(len(data)-4) {
			return nil
		}
		end := 4 + int(binary.BigEndian.Uint32(data))
		fields, data = append(fields, data[4:end]), data[end:]
	}
	if len(data) > 0 {
		return nil
	}
	return fields
}
