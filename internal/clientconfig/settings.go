package clientconfig

import "maps"

// absent is the value with which [with] removes a setting.
type absent struct{}

func lookup(settings map[string]any, key Key) (value any, found bool) {
	value = settings
	for _, name := range key {
		table, _ := value.(map[string]any)
		if value, found = table[name]; !found {
			return nil, false
		}
	}
	return value, true
}

// with returns a copy of settings in which key has value.
func with(settings map[string]any, key Key, value any) map[string]any {
	changed := map[string]any{}
	maps.Copy(changed, settings)
	switch {
	case len(key) > 1:
		inner, _ := settings[key[0]].(map[string]any)
		changed[key[0]] = with(inner, key[1:], value)
	case value == absent{}:
		delete(changed, key[0])
	default:
		changed[key[0]] = value
	}
	return changed
}

// withoutEmpty drops the tables along key that hold nothing.
func withoutEmpty(settings map[string]any, key Key) map[string]any {
	for ; len(key) > 0; key = key.parent() {
		if value, _ := lookup(settings, key); isEmpty(value) {
			settings = with(settings, key, absent{})
		}
	}
	return settings
}

func isEmpty(value any) bool {
	switch value := value.(type) {
	case map[string]any:
		return len(value) == 0
	case []any:
		return len(value) == 0
	}
	return false
}
