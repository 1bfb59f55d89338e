// Frontend does a gateway's routing by hand: it hashes a prompt's blocks, asks a router which worker has most of
// them, and calls that worker itself. Token ids go in and come out.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"

	pb "example.com/stator-examples/gen/stator/v1"
)

const routerTimeout = 5 * time.Second

// joinToken is sent with every call, to a mesh that has one.
type joinToken string

func (token joinToken) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	if token == "" {
		return nil, nil
	}
	return map[string]string{"stator-join-token": string(token)}, nil
}

func (joinToken) RequireTransportSecurity() bool { return false }

var meshOptions = []grpc.DialOption{
	grpc.WithTransportCredentials(insecure.NewCredentials()),
	grpc.WithPerRPCCredentials(joinToken(os.Getenv("STATOR_JOIN_TOKEN"))),
}

func main() {
	log.SetFlags(0)
	router := flag.String("router", "localhost:7000", "the mesh port of a gateway, or of stator router")
	model := flag.String("model", "", "the model, if the mesh serves several")
	blockSize := flag.Int("block-size", 16, "the workers' block size")
	salt := flag.String("salt", "", "the cache salt")
	maxTokens := flag.Uint("max-tokens", 16, "the most tokens to generate")
	flag.Parse()
	if flag.NArg() == 0 {
		log.Fatal("usage: frontend [flags] TOKEN_ID...")
	}
	if *blockSize < 1 {
		log.Fatalf("-block-size must be at least 1, not %d", *blockSize)
	}
	var prompt []uint32
	for _, word := range flag.Args() {
		id, err := strconv.ParseUint(word, 10, 32)
		if err != nil {
			log.Fatalf("a token id must be an unsigned 32-bit number, not %q", word)
		}
		prompt = append(prompt, uint32(id))
	}

	connection, err := grpc.NewClient(*router, meshOptions...)
	if err != nil {
		log.Fatal(err)
	}
	defer connection.Close()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	start := &pb.Start{
		Model:     *model,
		Input:     &pb.Start_Tokens{Tokens: &pb.Tokens{Ids: prompt}},
		MaxTokens: proto.Uint32(uint32(*maxTokens)),
		CacheSalt: *salt,
	}
	if err := answer(ctx, pb.NewRouterServiceClient(connection), start, *blockSize); err != nil {
		log.Fatal(err)
	}
}

// answer books the best worker, prints what it generates, and releases the booking however that ends.
func answer(ctx context.Context, router pb.RouterServiceClient, start *pb.Start, blockSize int) error {
	prompt := start.GetTokens().GetIds()
	asking, cancel := context.WithTimeout(ctx, routerTimeout)
	defer cancel()
	pick, err := router.FindBestWorker(asking, &pb.FindBestWorkerRequest{
		Model:       start.Model,
		BlockHashes: sequenceHashes(prompt, blockSize, start.CacheSalt),
		BlockSize:   uint32(blockSize),
		TokenCount:  uint32(len(prompt)),
	})
	if err != nil {
		return err
	}
	defer report(router, &pb.UpdateBookingRequest{BookingId: pick.BookingId, Finished: true})
	fmt.Printf("worker: %s\noverlap: %d\n", pick.WorkerId, pick.OverlapTokens)

	// A front end that stays up would keep one connection to each worker.
	connection, err := grpc.NewClient(pick.Address, meshOptions...)
	if err != nil {
		return err
	}
	defer connection.Close()
	stream, err := pb.NewGenerateServiceClient(connection).Generate(ctx)
	if err != nil {
		return err
	}
	// If the stream has broken, Send says only io.EOF, and Recv gives the cause.
	command := &pb.GenerateRequest{Command: &pb.GenerateRequest_Start{Start: start}}
	if err := stream.Send(command); err != nil && err != io.EOF {
		return err
	}
	if err := stream.CloseSend(); err != nil {
		return err
	}
	prefilled := false
	for {
		response, err := stream.Recv()
		if err != nil {
			return fmt.Errorf("the answer broke off: %w", err)
		}
		for _, output := range response.Outputs {
			if output.Error != nil {
				return fmt.Errorf("%s: %s", output.Error.Code, output.Error.Message)
			}
			if !prefilled {
				prefilled = true
				report(router, &pb.UpdateBookingRequest{BookingId: pick.BookingId, Prefilled: true})
				fmt.Printf("cached: %d\ntokens:", output.CachedTokens)
			}
			for _, token := range output.TokenIds {
				fmt.Printf(" %d", token)
			}
			if output.Finish != nil {
				fmt.Println()
				return nil
			}
		}
	}
}

// report has a context of its own, so that a cancelled request still releases its booking.
// A failure does no lasting harm, since bookings expire.
func report(router pb.RouterServiceClient, update *pb.UpdateBookingRequest) {
	ctx, cancel := context.WithTimeout(context.Background(), routerTimeout)
	defer cancel()
	if _, err := router.UpdateBooking(ctx, update); err != nil {
		log.Printf("cannot update the booking: %v", err)
	}
}
