// Client asks a gateway one question, and prints the answer as it comes.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"

	pb "example.com/stator-examples/gen/stator/v1"
)

func main() {
	log.SetFlags(0)
	gateway := flag.String("gateway", "localhost:8000", "a gateway's public port")
	model := flag.String("model", "", "the model, if the gateway serves several")
	temperature := flag.Float64("temperature", 0, "0 is greedy")
	flag.Parse()
	if flag.NArg() == 0 {
		log.Fatal("usage: client [flags] QUESTION")
	}

	// Ctrl-C cancels the call, and that stops the worker.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	question := &pb.ChatMessage{Role: "user", Content: strings.Join(flag.Args(), " ")}
	start := &pb.Start{
		Model:     *model,
		Input:     &pb.Start_Chat{Chat: &pb.Chat{Messages: []*pb.ChatMessage{question}}},
		MaxTokens: proto.Uint32(256),
		Sampling:  &pb.Sampling{Temperature: temperature},
	}
	if err := ask(ctx, *gateway, start); err != nil {
		log.Fatal(err)
	}
}

func ask(ctx context.Context, gateway string, start *pb.Start) error {
	connection, err := grpc.NewClient(gateway, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer connection.Close()
	stream, err := pb.NewGenerateServiceClient(connection).GenerateOne(ctx, &pb.GenerateOneRequest{Start: start})
	if err != nil {
		return err
	}
	for {
		response, err := stream.Recv()
		if err == io.EOF {
			return nil
		}
		if err != nil {
			return err
		}
		fmt.Print(response.GetOutput().GetText())
		if finish := response.GetOutput().GetFinish(); finish != nil {
			fmt.Println()
			log.Printf("%s after %d tokens", finish.GetReason(), finish.GetUsage().GetCompletionTokens())
		}
	}
}
