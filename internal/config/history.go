package config

import (
	"fmt"
	"math"
	"regexp"
	"time"

	"go.yaml.in/yaml/v4"
)

// RetentionNever is the value of history.retention that disables removal.
const RetentionNever = "never"

// History configures how long sessions are stored.
type History struct {
	// Retention is the age at which an ended session is removed. Nil means never.
	Retention *time.Duration `json:"retention,omitempty"`
}

func (d *decoder) decodeRetention(history *History) func(*yaml.Node) {
	return func(node *yaml.Node) {
		text := d.text(node)
		age, err := ParseAge(text)
		switch {
		case d.Workspace != "":
			d.fail(node, "a project cannot set history.retention, trusted or not, because it removes the sessions of all workspaces; move it to the user's configuration")
		case text == RetentionNever:
		case text == "0": // in many programs it disables the limit, and here it would remove everything
			d.fail(node, "0 is ambiguous; write never to retain all sessions, or 0s to remove every ended session")
		case err != nil:
			d.fail(node, "%v, or never", err)
		default:
			history.Retention = &age
		}
	}
}

// ParseAge parses a non-negative Go duration that may also have the units d (24 hours) and w (7 days).
func ParseAge(text string) (time.Duration, error) {
	invalid := fmt.Errorf("%.80q is not a duration from 0 to 292 years; write one like 90d, 2w or 12h", text)
	if text == "0" {
		return 0, nil
	}
	var total time.Duration
	var parsedLength int
	for _, term := range regexp.MustCompile(`([0-9.]+)([^0-9.]+)`).FindAllStringSubmatch(text, -1) {
		number, unit, factor := term[1], term[2], time.Duration(1)
		switch unit {
		case "d":
			unit, factor = "h", 24
		case "w":
			unit, factor = "h", 7*24
		}
		value, err := time.ParseDuration(number + unit)
		if err != nil || value > (math.MaxInt64-total)/factor {
			return 0, invalid
		}
		total += value * factor
		parsedLength += len(term[0])
	}
	if text == "" || parsedLength != len(text) {
		return 0, invalid
	}
	return total, nil
}

// FormatAge is the inverse of [ParseAge]. It uses the largest of d, h and m that divides age.
func FormatAge(age time.Duration) string {
	switch {
	case age%(24*time.Hour) == 0:
		return fmt.Sprintf("%dd", age/(24*time.Hour))
	case age%time.Hour == 0:
		return fmt.Sprintf("%dh", age/time.Hour)
	case age%time.Minute == 0:
		return fmt.Sprintf("%dm", age/time.Minute)
	}
	return age.String()
}
