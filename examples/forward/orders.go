// A service that takes Kafka records from `weir forward`. Run it with `go run orders.go`.
package main

import (
	"cmp"
	"encoding/json"
	"log"
	"net/http"
	"net/url"
	"os"
)

func main() {
	http.HandleFunc("POST /orders", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("ce-kafkatombstone") != "" {
			return // A 2xx commits the record, and 200 is the default.
		}
		var order struct{ ID int }
		if err := json.NewDecoder(r.Body).Decode(&order); err != nil {
			http.Error(w, err.Error(), 422) // Any other status has it sent again.
			return
		}
		key, _ := url.PathUnescape(r.Header.Get("ce-partitionkey"))
		// A record can come twice, and then has the same ce-id.
		log.Printf("order %d of %s, event %s", order.ID, key, r.Header.Get("ce-id"))
	})
	log.Fatal(http.ListenAndServe("127.0.0.1:"+cmp.Or(os.Getenv("PORT"), "8080"), nil))
}
