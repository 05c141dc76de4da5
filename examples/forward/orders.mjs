// A service that takes Kafka records from `weir forward`. Run it with `node orders.mjs`.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

createServer(async (request, response) => {
  try {
    if (!request.headers["ce-kafkatombstone"]) {
      const order = await json(request);
      const key = decodeURIComponent(request.headers["ce-partitionkey"] ?? "");
      // A record can come twice, and then has the same ce-id.
      console.log(`order ${order.id} of ${key}, event ${request.headers["ce-id"]}`);
    }
    response.writeHead(204).end(); // A 2xx commits the record.
  } catch (error) {
    response.writeHead(422).end(error.message); // Any other status has it sent again.
  }
}).listen(process.env.PORT ?? 8080, "127.0.0.1");
