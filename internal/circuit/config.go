package circuit

import (
	"cmp"
	"fmt"
	"time"
)

// Config has the fields of retry.BreakerConfig, which converts to it and
// documents them.
type Config struct {
	Off         bool
	Failures    int
	Window      time.Duration
	Cooldown    time.Duration
	MaxCooldown time.Duration
}

// Validate returns an error that begins with the name of the field at fault.
func (c Config) Validate() error {
	switch {
	case c.Failures < 0:
		return fmt.Errorf("Failures is %d: it must not be negative", c.Failures) //nolint:staticcheck // a field's name
	case c.Window < 0:
		return fmt.Errorf("Window is %v: it must not be negative", c.Window) //nolint:staticcheck // a field's name
	case c.Cooldown < 0:
		return fmt.Errorf("Cooldown is %v: it must not be negative", c.Cooldown) //nolint:staticcheck // a field's name
	case c.MaxCooldown < 0:
		return fmt.Errorf("MaxCooldown is %v: it must not be negative", c.MaxCooldown)
	case c.MaxCooldown > 0 && c.MaxCooldown < c.Cooldown:
		return fmt.Errorf("MaxCooldown is %v: it must not be below Cooldown, %v", c.MaxCooldown, c.Cooldown)
	}
	return nil
}

func (c Config) settings() Settings {
	return Settings{
		Failures:    cmp.Or(c.Failures, 5),
		Window:      cmp.Or(c.Window, time.Minute),
		Cooldown:    cmp.Or(c.Cooldown, 200*time.Millisecond),
		MaxCooldown: cmp.Or(c.MaxCooldown, max(time.Minute, c.Cooldown)),
		// A host's return is then noticed within about a seventh of its absence.
		Growth:    1.15,
		Probes:    1,
		ProbeTime: 10 * time.Second,
	}
}
