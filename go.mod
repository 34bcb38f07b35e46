module github.com/hostpace/hostpace

go 1.26

require (
	github.com/puzpuzpuz/xsync/v4 v4.2.0 // indirect
	github.com/stretchr/testify v1.10.0 // indirect
	go.uber.org/goleak v1.3.0 // indirect
	golang.org/x/net v0.55.0 // indirect
	golang.org/x/time v0.11.0 // indirect
	pgregory.net/rapid v1.2.0 // indirect
)
