package limiter

import (
	"time"

	"github.com/hostpace/hostpace/internal/logbook"
	"github.com/hostpace/hostpace/internal/pace"
)

// attributes begins a line of the log with what it is about.
func attributes(s logbook.Subject, more ...any) []any {
	all := []any{"host", s.Host}
	if s.Scope != "" {
		all = append(all, "scope", s.Scope)
	}
	if s.Part != "" {
		all = append(all, "part", s.Part)
	}
	return append(all, more...)
}

func (a *attempts) logChange(c *pace.Change) {
	log, s := a.settings.Logger, logbook.Subject{Host: a.host.Key(), Scope: c.Scope, Part: c.Part}
	for _, label := range c.Found {
		log.Info("part found", attributes(logbook.Subject{Host: s.Host, Scope: s.Scope, Part: label})...)
	}
	if c.Abandoned != "" {
		log.Warn("part abandoned", attributes(logbook.Subject{Host: s.Host, Scope: s.Scope, Part: c.Abandoned})...)
	}
	if c.Paused > 0 {
		log.Warn("host paused", attributes(s, "for", c.Paused)...)
	}
	if c.Rate > 0 && a.limiter.logged.Slowed(s, c.Rate) {
		log.Info("host slowed", attributes(s, "rate", c.Rate)...)
	}
	// A small limit moves by one all the time. With two added, that is too little to log.
	if c.InFlight > 0 && a.limiter.logged.Slowed(logbook.Subject{Host: s.Host, InFlight: true}, float64(c.InFlight+2)) {
		log.Info("host overloaded", "host", s.Host, "inFlight", c.InFlight)
	}
	a.subject, a.part = s, c.Part
}

func (l *Limiter) logLongWait(host string, why *pace.LateError) {
	s, now := logbook.Subject{Host: host, Part: why.Cause.Part}, l.hosts.Now()
	if why.Cause.Kind != pace.JobLimit {
		s.Scope = why.Cause.Name
	}
	cause := whyLate(&pace.LateError{Cause: why.Cause, Limit: why.Limit})
	if l.logged.Began(s, cause, now, now+why.RetryIn) {
		l.settings.Load().Logger.Warn("long wait", attributes(s, "reason", whyLate(why), "at_least", why.RetryIn)...)
	}
}

// logLongStart is for a job that has waited a minute in Start. The host is empty if MaxJobs holds it.
func (l *Limiter) logLongStart(host, reason string) {
	if s, now := (logbook.Subject{Host: host}), l.hosts.Now(); l.logged.Began(s, reason, now, now) {
		l.settings.Load().Logger.Warn("long wait", attributes(s, "reason", reason)...)
	}
}

// logLongRun is for a call that is about to back off, and whose many short waits have added up.
func (a *attempts) logLongRun(delay time.Duration) {
	cause := "the server keeps refusing calls"
	if a.result != ResultRefusal {
		cause = "calls keep failing"
	}
	waited, now := a.maxSleep-a.timeout.Max+delay, a.Now()
	until := now + delay
	if silence := a.loop.Last.Stalled; silence > 0 {
		cause, waited, until = "the server is silent", waited+silence, until+2*silence
	}
	if waited > pace.LongWait && a.loop.Last.Wait < pace.LongWait && a.limiter.logged.Began(a.subject, cause, now, until) {
		a.settings.Logger.Warn("long wait", attributes(a.subject, "reason", cause, "status", a.loop.Last.Status)...)
	}
}
