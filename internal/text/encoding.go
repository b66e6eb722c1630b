// Package text shows and changes the contents of files. It works on bytes and
// does no I/O of its own; whatever a change does not name stays byte for byte.
package text

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

// SniffBytes is how much of a file's start decides whether it is text. Git looks as far.
const SniffBytes = 8000

// BOM is the byte-order mark as UTF-8.
const BOM = "\ufeff"

var (
	errBinary    = errors.New("the file is binary; write it whole, with encoding base64")
	errBadUTF16  = errors.New("the file is not valid UTF-16, so an edit would damage it; write it whole, with encoding base64")
	errNotLegacy = errors.New("the file is not UTF-8, so only ASCII can be written into it; " +
		"leave the other characters out, convert the file with iconv, or write it with encoding base64")
)

// IsBinary reports whether a file that starts with head is something other than text.
func IsBinary(head []byte) bool {
	return bytes.IndexByte(head[:min(len(head), SniffBytes)], 0) >= 0 && utf16Of(head) == nil
}

// A BinaryError says that a file has no lines to show.
type BinaryError struct {
	MediaType string
}

func (e *BinaryError) Error() string {
	return "the file is binary (" + e.MediaType + "); read it with encoding base64"
}

// IsImage reports whether the file is an image of a type that models accept.
func (e *BinaryError) IsImage() bool {
	return slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, e.MediaType)
}

// utf16Of returns the encoding that head's byte-order mark announces, or nil.
func utf16Of(head []byte) encoding.Encoding {
	switch {
	case bytes.HasPrefix(head, []byte("\xff\xfe\x00\x00")): // UTF-32
		return nil
	case bytes.HasPrefix(head, []byte("\xff\xfe")):
		return unicode.UTF16(unicode.LittleEndian, unicode.ExpectBOM)
	case bytes.HasPrefix(head, []byte("\xfe\xff")):
		return unicode.UTF16(unicode.BigEndian, unicode.ExpectBOM)
	}
	return nil
}

// HasBOM reports whether head starts with a UTF-8 or UTF-16 byte-order mark.
func HasBOM(head []byte) bool {
	return bytes.HasPrefix(head, []byte(BOM)) || utf16Of(head) != nil
}

// NewReader returns the text of a file that consists of head and then rest:
// without a byte-order mark, and with UTF-16 turned into UTF-8.
// It fails with a [*BinaryError] if the file is not text.
func NewReader(head []byte, rest io.Reader) (io.Reader, error) {
	if IsBinary(head) {
		return nil, &BinaryError{MediaType: http.DetectContentType(head)}
	}
	r := io.MultiReader(bytes.NewReader(bytes.TrimPrefix(head, []byte(BOM))), rest)
	if utf16 := utf16Of(head); utf16 != nil {
		return utf16.NewDecoder().Reader(r), nil
	}
	return r, nil
}

// A Document is the text of a file, and how the file stores it.
type Document struct {
	// Body has no byte-order mark. It is UTF-8, unless the file is in a legacy
	// encoding such as Latin-1 or GBK, whose bytes are never decoded.
	Body []byte

	bom   bool
	utf16 encoding.Encoding
}

// Decode returns the text in raw. It fails unless [Document.Encode] would give raw back.
func Decode(raw []byte) (Document, error) {
	if IsBinary(raw) {
		return Document{}, errBinary
	}
	doc := Document{utf16: utf16Of(raw)}
	if doc.utf16 == nil {
		doc.Body, doc.bom = bytes.CutPrefix(raw, []byte(BOM))
		return doc, nil
	}
	var err error
	if doc.Body, err = doc.utf16.NewDecoder().Bytes(raw); err != nil {
		return Document{}, errBadUTF16
	}
	if again, err := doc.Encode(doc.Body); err != nil || !bytes.Equal(again, raw) {
		return Document{}, errBadUTF16
	}
	return doc, nil
}

// Encode returns body stored in the way that the document was.
func (d Document) Encode(body []byte) ([]byte, error) {
	switch {
	case d.utf16 != nil:
		return d.utf16.NewEncoder().Bytes(body)
	case d.bom:
		return append([]byte(BOM), body...), nil
	}
	return body, nil
}

// Accepts returns an error if adding UTF-8 text would leave the file in two encodings.
func (d Document) Accepts(added string) error {
	if isASCII(added) || d.bom || utf8.Valid(d.Body) {
		return nil
	}
	return errNotLegacy
}

func isASCII(s string) bool {
	for i := range len(s) {
		if s[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}
