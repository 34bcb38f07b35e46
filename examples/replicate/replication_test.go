package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hostpace/hostpace/internal/testing/fakecouch"
)

func TestCopiesEverythingAndThenOnlyWhatChanged(t *testing.T) {
	inWorld(t, 100, func(t *testing.T, w *world) {
		w.requireRecovery()
		assert.Contains(t, dump(t, w.target.Admin(), "db")["a/b 2-edit1"], `"big":12345678901234567890123`)

		require.NoError(t, w.source.Admin().Load("db",
			json.RawMessage(`{"_id":"a/b","_rev":"3-x","_deleted":true,"_revisions":{"start":3,"ids":["x","edit1","root"]}}`)))
		w.requireRecovery()
		assert.Equal(t, 1, w.count("_changes"))
		assert.Equal(t, 1, w.count("_bulk_get"))
	})
}

func TestARevisionReplacedMidRunIsCopiedAsItsSuccessor(t *testing.T) {
	inWorld(t, 5, func(t *testing.T, w *world) {
		w.on("_revs_diff", func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
			assert.NoError(t, w.source.Admin().Load("db",
				json.RawMessage(`{"_id":"a/b","_rev":"3-x","_revisions":{"start":3,"ids":["x","edit1","root"]}}`)))
			next.ServeHTTP(rw, r)
		})
		assert.Zero(t, w.replicate(t.Context()).status)
		w.requireEqual()
	})
}

// A kill is a run none of whose requests arrives any more.
func TestAKillAtAnyRequestLosesNothing(t *testing.T) {
	const docs, batches = 30, 10
	fewestRedone := batches
	for last := int64(1); last < 60; last++ {
		inWorld(t, docs, func(t *testing.T, w *world) {
			ctx, kill := context.WithCancel(t.Context())
			defer kill()
			var arrived atomic.Int64
			w.meddle = func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
				if callName(r) == "_bulk_docs" && arrived.Load()%3 == 0 {
					time.Sleep(150 * time.Millisecond) // later batches overtake it
				}
				if arrived.Add(1) > last {
					kill()
					rw.WriteHeader(http.StatusTeapot)
					return
				}
				next.ServeHTTP(rw, r)
			}
			if w.replicate(ctx, "-batch=3", "-checkpoint=5ms").status != 0 {
				w.requireRecovery("-batch=3")
				fewestRedone = min(fewestRedone, w.count("_changes"))
			}
		})
	}
	assert.Less(t, fewestRedone, batches, "no run continued from a checkpoint")
}

func TestAStoppedRunSavesALastCheckpoint(t *testing.T) {
	for want, stop := range map[string]func(http.ResponseWriter, context.CancelFunc){
		"context canceled": func(_ http.ResponseWriter, interrupt context.CancelFunc) { interrupt() },
		"sleep": func(rw http.ResponseWriter, _ context.CancelFunc) {
			rw.Header().Set("Retry-After", "5")
			rw.WriteHeader(http.StatusTooManyRequests)
		},
	} {
		inWorld(t, 100, func(t *testing.T, w *world) {
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			w.on("_bulk_docs", func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
				if w.count("_bulk_docs") == 8 {
					stop(rw, interrupt)
				} else {
					next.ServeHTTP(rw, r)
				}
			})
			got := w.replicate(ctx, "-workers=1", "-checkpoint=1h", "-max-sleep=2s")
			assert.Equal(t, exitStopped, got.status)
			assert.Contains(t, got.stderr, want)
			assert.NotContains(t, got.stderr, "checkpoint")

			w.requireRecovery()
			assert.Equal(t, 3, w.count("_changes"), "seven of ten batches were done")
		})
	}
}

func TestAReplacedDatabaseVoidsTheCheckpoint(t *testing.T) {
	for name, replace := range map[string]func(*world){
		"target": func(w *world) { recreate(w.t, w.target.Admin(), "db") },
		"source": func(w *world) {
			// The new one has other documents at the same sequences.
			leaves := fakecouch.Sample(110)
			recreate(w.t, w.source.Admin(), "db", append(leaves[100:], leaves[:100]...)...)
		},
	} {
		t.Run(name+" between runs", func(t *testing.T) {
			inWorld(t, 100, func(_ *testing.T, w *world) {
				w.requireRecovery()
				replace(w)
				w.requireRecovery()
			})
		})
		for _, every := range []string{"-checkpoint=50ms", "-checkpoint=1h"} {
			t.Run(name+" during a run with "+every, func(t *testing.T) {
				inWorld(t, 100, func(t *testing.T, w *world) {
					var writes atomic.Int64
					w.on("_bulk_docs", func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
						if writes.Add(1) == 3 {
							replace(w)
						}
						next.ServeHTTP(rw, r)
					})
					got := w.replicate(t.Context(), every, "-workers=1")
					assert.Equal(t, exitStopped, got.status)
					assert.Contains(t, got.stderr, "recreated")
					w.requireRecovery()
				})
			})
		}
	}
}

func newBackup(t *testing.T) *fakecouch.Server {
	backup := fakecouch.New()
	require.NoError(t, backup.Admin().Load("db"))
	return backup
}

// mirror sends a request for a host to its backup too.
func mirror(host string, backup http.Handler, r *http.Request) {
	if r.URL.Host == host {
		body, _ := io.ReadAll(r.Body)
		twin := r.Clone(r.Context())
		r.Body, twin.Body = io.NopCloser(bytes.NewReader(body)), io.NopCloser(bytes.NewReader(body))
		answerOf(backup, twin)
	}
}

func TestATargetBackedUpAndRestoredBetweenTwoCheckpointsLosesNothing(t *testing.T) {
	inWorld(t, 50, func(t *testing.T, w *world) {
		backup := newBackup(t)
		var writes atomic.Int64
		w.meddle = func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
			if callName(r) != "_bulk_docs" || writes.Add(1) != 2 {
				mirror("target.test", backup, r)
			}
			if r.URL.Host == "target.test" && writes.Load() > 2 {
				next = backup
			}
			next.ServeHTTP(rw, r)
		}
		got := w.replicate(t.Context(), "-checkpoint=1h", "-workers=1")
		assert.Equal(t, exitStopped, got.status)
		assert.Contains(t, got.stderr, "restored")
		w.target = backup
		w.requireRecovery()
	})
}

func TestALostWriteIsNoticedThoughItsFirstDocumentIsCopiedAgain(t *testing.T) {
	inWorld(t, 50, func(t *testing.T, w *world) {
		var writes atomic.Int64
		w.on("_bulk_docs", func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
			if writes.Add(1) != 2 {
				next.ServeHTTP(rw, r)
				return
			}
			var bulk struct{ Docs []json.RawMessage }
			assert.NoError(t, json.NewDecoder(r.Body).Decode(&bulk))
			assert.NoError(t, w.target.Admin().Load("db", bulk.Docs[0])) // all that a restore and an edit leave of it
			rw.WriteHeader(http.StatusCreated)
			fmt.Fprint(rw, "[]")
		})
		assert.Contains(t, w.replicate(t.Context(), "-checkpoint=1h", "-workers=1").stderr, "restored")
		w.requireRecovery()
	})
}

func TestASourceRestoredBetweenTwoCheckpointsLosesNothing(t *testing.T) {
	inWorld(t, 20, func(t *testing.T, w *world) {
		backup := newBackup(t)
		require.NoError(t, backup.Admin().Load("db", fakecouch.Sample(20)...))
		var restored atomic.Bool
		w.meddle = func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
			if !restored.Load() {
				mirror("source.test", backup, r)
			} else if r.URL.Host == "source.test" {
				next = backup
			}
			next.ServeHTTP(rw, r)
		}
		interrupt := background(t, func(ctx context.Context) outcome { return w.replicate(ctx, "-continuous", "-checkpoint=10s") })
		time.Sleep(12 * time.Second)
		require.NoError(t, w.source.Admin().Load("db", fakecouch.Sample(40)...))
		time.Sleep(4 * time.Second)
		restored.Store(true)
		require.NoError(t, backup.Admin().Load("db", fakecouch.Sample(70)[len(fakecouch.Sample(40)):]...))
		time.Sleep(time.Minute)
		assert.Contains(t, interrupt().stderr, "restored")
		assert.Subset(t, dump(t, w.target.Admin(), "db"), dump(t, backup.Admin(), "db"))
	})
}

func TestAnIdleReplicationNoticesAReplacedTarget(t *testing.T) {
	inWorld(t, 20, func(t *testing.T, w *world) {
		interrupt := background(t, func(ctx context.Context) outcome { return w.replicate(ctx, "-continuous") })
		time.Sleep(10 * time.Second)
		recreate(t, w.target.Admin(), "db")
		time.Sleep(2 * time.Minute)
		w.requireEqual()
		assert.Zero(t, interrupt().status)
	})
}

func TestATargetRestoredFromBackupContinuesFromTheBackup(t *testing.T) {
	inWorld(t, 50, func(t *testing.T, w *world) {
		backup := newBackup(t)
		w.meddle = func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
			mirror("target.test", backup, r)
			next.ServeHTTP(rw, r)
		}
		require.Zero(t, w.replicate(t.Context()).status)
		require.NoError(t, w.source.Admin().Load("db", fakecouch.Sample(70)...))
		w.requireRecovery()

		w.target = backup
		w.requireRecovery()
		assert.Equal(t, 2, w.count("_changes"))
	})
}

func TestARejectedDocumentIsReportedByEveryRunUntilItIsCopied(t *testing.T) {
	inWorld(t, 100, func(t *testing.T, w *world) {
		w.target.Validate = func(_, id string) error {
			if id == "doc-00012" {
				return errors.New("not\x1b[2J today")
			}
			return nil
		}
		for range 2 {
			got := w.replicate(t.Context())
			assert.Equal(t, exitRejected, got.status)
			assert.Contains(t, got.stderr, `"doc-00012" revision "2-edit12": the target rejected it: "forbidden: not\x1b[2J today"`)
			assert.Len(t, dump(t, w.target.Admin(), "db"), len(fakecouch.Sample(100))-1)
		}
		assert.Equal(t, 1, w.count("_changes"), "the rejection does not hold the checkpoint back")

		w.target.Validate = nil
		w.requireRecovery()
	})
}

func TestAPurgedDocumentIsNoLongerReported(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		w.target.Validate = func(_, _ string) error { return errors.New("no") }
		require.Equal(t, exitRejected, w.replicate(t.Context()).status)

		w.on("_revs_diff", func(rw http.ResponseWriter, _ *http.Request, _ http.Handler) {
			fmt.Fprint(rw, `{"_design/app":{"missing":["2-edit0"]}}`)
		})
		assert.Zero(t, w.replicate(t.Context()).status)
	})
}

func TestMoreRejectionsThanACheckpointHoldsAreNotForgotten(t *testing.T) {
	inWorld(t, maxFailed+200, func(t *testing.T, w *world) {
		w.target.Validate = func(_, _ string) error { return errors.New("no") }
		assert.Equal(t, exitRejected, w.replicate(t.Context(), "-batch=100").status)
		w.target.Validate = nil
		w.requireRecovery("-batch=100")
	})
}

func TestWhatBulkGetLeavesOutIsReportedAndTriedAgain(t *testing.T) {
	for answer, want := range map[string]string{
		`{"results":[{"id":"_design/app","docs":[{"error":{"rev":"undefined","error":"timeout","reason":"no shard"}}]}]}`: "timeout: no shard",
		`{"results":[]}`: "no reason given",
		`{"results":[{"id":"_design/app","docs":[{"ok":{"_id":"_design/app","_rev":"1-root","_revisions":{"start":1,"ids":["root"]}}}]}]}`: "no reason given",
	} {
		inWorld(t, 1, func(t *testing.T, w *world) {
			w.on("_bulk_get", func(rw http.ResponseWriter, _ *http.Request, _ http.Handler) { fmt.Fprint(rw, answer) })
			got := w.replicate(t.Context())
			assert.Equal(t, exitRejected, got.status)
			assert.Contains(t, got.stderr, "the source did not give it: "+want)
			w.requireRecovery()
		})
	}
}

func TestARequestThatIsTooLargeIsHalved(t *testing.T) {
	inWorld(t, 30, func(t *testing.T, w *world) {
		require.NoError(t, w.source.Admin().Load("db", fmt.Appendf(nil, `{"_id":"huge","_rev":"1-a","x":"%01000d"}`, 0)))
		w.on("_bulk_docs", func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
			if r.ContentLength > 600 {
				http.Error(rw, "<html>", http.StatusRequestEntityTooLarge)
			} else {
				next.ServeHTTP(rw, r)
			}
		})
		got := w.replicate(t.Context(), "-batch=100")
		assert.Equal(t, exitRejected, got.status)
		assert.Regexp(t, `^[^\n]*"huge"[^\n]*413 Request Entity Too Large\n$`, got.stderr)
		assert.Len(t, dump(t, w.target.Admin(), "db"), len(fakecouch.Sample(30)))
	})
}

func TestALargeRevisionThatKeepsFailingHoldsUpNoOther(t *testing.T) {
	inWorld(t, 30, func(t *testing.T, w *world) {
		require.NoError(t, w.source.Admin().Load("db", withAttachment("huge", "image/png", maxBulkBytes)))
		w.on("huge", func(rw http.ResponseWriter, _ *http.Request, _ http.Handler) {
			rw.WriteHeader(http.StatusGatewayTimeout)
		})
		got := w.replicate(t.Context(), "-batch=100")
		assert.Equal(t, exitRejected, got.status)
		assert.Regexp(t, `"huge".*504`, got.stderr)
		assert.Len(t, dump(t, w.target.Admin(), "db"), len(fakecouch.Sample(30)))
	})
}

func TestFailedAndBrokenAnswersAreRetried(t *testing.T) {
	inWorld(t, 30, func(t *testing.T, w *world) {
		var tries sync.Map
		w.meddle = func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
			count, _ := tries.LoadOrStore(r.Method+r.URL.Host+callName(r), new(atomic.Int64))
			switch count.(*atomic.Int64).Add(1) {
			case 1:
				answerOf(next, r)
				rw.WriteHeader(http.StatusBadGateway)
			case 2:
				answer := answerOf(next, r)
				fmt.Fprint(rw, answer[:len(answer)/2])
			default:
				next.ServeHTTP(rw, r)
			}
		}
		got := w.replicate(t.Context())
		require.Zero(t, got.status, got.stderr)
		w.requireEqual()
	})
}

func TestAnAnswerThatIsNotTheProtocolIsNoSuccess(t *testing.T) {
	for _, call := range []string{"_changes", "_revs_diff", "_bulk_get", "_bulk_docs"} {
		for _, answer := range []string{`{"error":"timeout"}`, `<html>Please log in</html>`, ``} {
			inWorld(t, 5, func(t *testing.T, w *world) {
				w.on(call, func(rw http.ResponseWriter, _ *http.Request, _ http.Handler) { fmt.Fprint(rw, answer) })
				assert.NotZero(t, w.replicate(t.Context()).status, "%s gave %s", call, answer)
				w.requireRecovery()
			})
		}
	}
}

func TestAReadOnlySourceNeedsCheckpointsOff(t *testing.T) {
	inWorld(t, 20, func(t *testing.T, w *world) {
		w.meddle = func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
			if r.URL.Host == "source.test" && r.Method == http.MethodPut {
				rw.WriteHeader(http.StatusForbidden)
			} else {
				next.ServeHTTP(rw, r)
			}
		}
		assert.Contains(t, w.replicate(t.Context()).stderr, "-checkpoint 0")
		assert.Zero(t, w.replicate(t.Context(), "-checkpoint=0").status)
		assert.Zero(t, w.run(t.Context(), docFile(t, `{"source":"`+sourceURL+`","target":"`+targetURL+`","use_checkpoints":false}`)).status)
		w.requireEqual()
	})
}

func TestAMissingTargetIsCreatedOnlyWhenAsked(t *testing.T) {
	inWorld(t, 20, func(t *testing.T, w *world) {
		w.target = fakecouch.New()
		got := w.replicate(t.Context())
		assert.Equal(t, exitStopped, got.status)
		assert.Contains(t, got.stderr, "-create-target")
		w.requireRecovery("-create-target")
	})
}

func TestReplicationsThatShareAHostKeepToADocumentsLimit(t *testing.T) {
	inWorld(t, 100, func(t *testing.T, w *world) {
		gate := fakecouch.Limit(w.target, 10, 2)
		w.meddle = func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
			if r.URL.Host == "target.test" {
				next = gate
			}
			next.ServeHTTP(rw, r)
		}
		args := []string{"-batch=4"}
		for _, db := range []string{"db", "db2", "db3"} {
			args = append(args, docFile(t, fmt.Sprintf(`{"source": %q, "target": "http://target.test/%s",
				"create_target": true, "target_rate_limit": "50", "target_rate_period": 5}`, sourceURL, db)))
		}
		began := time.Now()
		got := w.run(t.Context(), args...)
		require.Zero(t, got.status, got.stderr)
		assert.Zero(t, gate.Refused.Load())
		assert.Greater(t, float64(gate.Accepted.Load())/time.Since(began).Seconds(), 9.5)
		assert.Contains(t, got.stdout, "50/5s")
		assert.NotContains(t, got.stdout, "\x1b")
		w.requireEqual()
	})
}

func TestCloudantsWritesAreUsedInFullWithNoRefusal(t *testing.T) {
	for _, c := range []struct{ units, batch int }{{1, 100}, {1, 30}, {2, 7}} {
		inWorld(t, 1000, func(t *testing.T, w *world) {
			// Both databases are on one instance, so its reads are in use too.
			gate := fakecouch.Cloudant(w.source, c.units)
			var mu sync.Mutex
			var first, last time.Time
			var lastDocs int
			w.meddle = func(rw http.ResponseWriter, r *http.Request, _ http.Handler) {
				if callName(r) == "_bulk_docs" {
					body, _ := io.ReadAll(r.Body)
					r.Body = io.NopCloser(strings.NewReader(string(body)))
					mu.Lock()
					if last, lastDocs = time.Now(), strings.Count(string(body), `"_rev"`); first.IsZero() {
						first = last
					}
					mu.Unlock()
				}
				gate.ServeHTTP(rw, r)
			}
			got := w.run(t.Context(), "-create-target", fmt.Sprint("-batch=", c.batch),
				fmt.Sprint("-cloudant=source.test=", c.units), sourceURL, sourceURL+"2")
			require.Zero(t, got.status, got.stderr)

			leaves := dump(t, w.source.Admin(), "db")
			assert.Equal(t, leaves, dump(t, w.source.Admin(), "db2"))
			assert.Zero(t, gate.Refused.Load())
			used := float64(len(leaves)-lastDocs) / last.Sub(first).Seconds() / float64(50*c.units)
			assert.Greater(t, used, 0.95)
			t.Logf("%+v: documents took %.1f%% of the write capacity", c, 100*used)
		})
	}
}
